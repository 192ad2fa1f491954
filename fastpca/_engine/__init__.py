"""The pass runner, and the jobs on it: fitting, projecting and scoring."""
