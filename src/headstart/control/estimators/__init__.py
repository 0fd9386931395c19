"""From a task's episodes to the gains that they point to."""
