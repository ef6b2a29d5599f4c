# The worker's mount, for deploy/compose.yaml. Compose reads a relative path from the folder of the file that has it,
# so here PROJECT=. means the folder from which the documented commands are given, and not deploy/.
services:
  worker:
    volumes: ["${PROJECT:?name the folder that holds your suites}:/project:ro"]
