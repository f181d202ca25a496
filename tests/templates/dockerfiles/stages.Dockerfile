ARG VERSION=22
FROM node:${VERSION} AS builder
ARG GIVEN=default
WORKDIR /build
COPY --chown=node src ./src
RUN <<EOF
echo "$GIVEN $NODE_VERSION" >made
chown 7:8 made && chmod 4750 made && ln made twin && ln -s made link
EOF

FROM node:${VERSION} AS unused
RUN exit 1

FROM node:${VERSION}
ARG ONLY_WHILE_BUILDING=yes
ENV PATH=/out/bin:$PATH GREETING="hello  there" PRICE='$5'
COPY --from=builder /build /out/built
ADD bundle.tar.gz http://198.51.100.10/files/remote.txt /out/added/
COPY --chmod=755 <<EOF /out/bin/greet
echo $GREETING
EOF
RUN mkdir -m 777 /out/open
USER node
RUN echo "$0 $(id) $HOME $PWD $ONLY_WHILE_BUILDING ${GIVEN-unset} $(grep -c ^user: /etc/passwd)" >/out/open/facts
