"""Running a loop's independent turns side by side: on threads, and in the lanes of vectors."""
