"""Finds the class that a name stands for, and notices when a user's class has changed."""
