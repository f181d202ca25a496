FROM ubuntu:24.04
RUN mkdir -p /out/existing/nested /out/real && chown 5:5 /out/existing && ln -s /out/real /out/via-link
COPY . /out/all
COPY src /out/existing
COPY a.txt /out/renamed
COPY a.txt /out/existing
COPY ["a.txt", "with space.txt", "/out/listed/"]
COPY *.txt sr? /out/globbed/
COPY --chown=ubuntu:staff src/ /out/owned/deep/
COPY --chown=12 --chmod=640 a.txt /out/numbers/
COPY link-to-a /out/followed
COPY ../a.txt /out/via-link/
COPY bundle.tar.gz /out/packed/
ADD bundle.tar.gz bundle.tar.xz not-a-tar.gz /out/unpacked/
ADD http://198.51.100.10/files/bundle.tar.gz /out/downloaded.tar.gz
COPY --from=node:22 /etc/passwd /bin/sh /out/from-image/
COPY --exclude=**/*.py src /out/excluded/
COPY --parents src/nested/*.md /out/parents/
COPY $WHICH /out/by-image-variable
