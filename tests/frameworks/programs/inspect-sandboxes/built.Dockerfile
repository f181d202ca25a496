FROM e2bdev/base
RUN echo built >/made
