"""Works out what a Dockerfile asks for, with the meaning that Docker gives it, without running anything.

`parsing` splits a file into stages. `evaluation` follows one stage's instructions, and turns each into `operations` for
a build's VM. It uses `arguments` for the options of COPY, ADD and `RUN --mount`, and `expansion` for quotes and
variables. To support another instruction, start in `evaluation`.

The server evaluates a file to build it, so every input is bounded in size and in the time that it takes. The command
line evaluates the file too, to find mistakes and the files to upload. It does not have the images, so a word that
depends on an image's variables is `UNKNOWN` there.
"""
