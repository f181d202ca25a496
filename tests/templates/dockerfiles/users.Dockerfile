FROM scratch AS files
COPY src /files

FROM app:1
RUN echo "$(id) $HOME $PWD" >/tmp/inherited
USER root
RUN mkdir -m 777 /out && cp -p /tmp/inherited /out/
USER app:daemon
RUN echo "$(id -u) $(id -g) $HOME" >/out/with-group
USER 1234:99
RUN echo "$(id -u) $(id -g)" >/out/numbers
USER app
COPY a.txt /out/copied-as-app/
USER 0
RUN --mount=type=bind,source=src/nested,target=/out/bound --mount=from=files,source=/files/main.py,target=/out/one.py \
    --mount=type=tmpfs,target=/out/scratch --mount=type=secret,id=absent \
    ls /out/bound >/out/listed && cat /out/one.py >/out/read && touch /out/scratch/gone \
    && ! touch /out/bound/new 2>/dev/null
RUN --mount=type=cache,target=/out/cache echo kept >/out/cache/file
RUN --mount=type=cache,target=/out/cache cp /out/cache/file /out/from-cache
