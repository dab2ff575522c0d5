"""fedskew"""
