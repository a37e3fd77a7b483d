"""Why a pod waits. The page, its API and `gpupin explain` all ask here."""
