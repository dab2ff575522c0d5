"""The sites of a job: asking them, adding their replies up, and agreeing on a task."""
