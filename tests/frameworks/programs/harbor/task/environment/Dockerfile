FROM e2bdev/base
ENV UNIT=apples
WORKDIR /app
COPY numbers.txt .
