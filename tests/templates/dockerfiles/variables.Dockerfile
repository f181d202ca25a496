# syntax=docker/dockerfile:1
ARG GLOBAL=global
ARG GIVEN
FROM python:3.13 AS parent
ARG GLOBAL
ARG GIVEN=default
ARG DERIVED=${GLOBAL}-${PYTHON_VERSION}
ARG TARGETARCH
ENV A=1
ENV A=2 B=$A
ENV OLD_FORM  several words  "and quotes"
ENV ESCAPED=a\ b\$c QUOTED="it's \"$A\"" \
    # A comment inside.
    DEFAULTED=${NOTHING:-else}${A:+then} EMPTY=
ARG A=ignored
RUN mkdir -m 777 /out && for name in A B GLOBAL GIVEN DERIVED TARGETARCH OLD_FORM ESCAPED QUOTED DEFAULTED EMPTY LANG \
    HOME USER; do env | grep "^$name=" || echo "no $name"; done >/out/env

FROM parent
WORKDIR /out/$B
WORKDIR relative/../deeper
RUN ["touch", "$A not expanded"]
RUN <<-"EOF"
	echo "script $A" >script
EOF
SHELL ["/bin/env", "FROM_SHELL=yes", "/bin/sh", "-eu", "-c"]
RUN echo "$FROM_SHELL $- $PWD $(umask)" >shell
RUN cat <<ONE >one && cat <<'TWO' >two
first $A
ONE
second $A
TWO
COPY <<plain.txt <<"raw.txt" ./documents/
"$A" $B ${NOTHING:-x}
plain.txt
"$A"
raw.txt
RUN yes | head -1 >pipe
LABEL a=b
EXPOSE 80
HEALTHCHECK CMD false
