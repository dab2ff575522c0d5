"""What stands between a request and a site's rows: the policy, the noise and the audit log."""
