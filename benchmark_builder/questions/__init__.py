"""The table of questions that flows through cvb: its columns, its tasks, and the count of dropped rows."""
