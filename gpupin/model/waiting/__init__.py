"""What is done for a pod that waits: its holds, and the pods that could make room for it."""
