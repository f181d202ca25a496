# Replace the image, the URL, the bucket and the certificate with your own.
image: {repository: registry.example.com/hullbox}
publicUrl: https://sandboxes.example.com
database: {secret: database}
s3: {url: "s3://the-stacks-bucket", region: us-east-2}
storage:
  shared: {storageClass: hullbox}
  volumes: {storageClass: hullbox}
# For the AWS Load Balancer Controller, which you install. The certificate also covers *.sandboxes.example.com.
ingress:
  className: alb
  annotations:
    alb.ingress.kubernetes.io/scheme: internal
    alb.ingress.kubernetes.io/target-type: ip
    alb.ingress.kubernetes.io/healthcheck-path: /readyz
    alb.ingress.kubernetes.io/certificate-arn: arn:aws:acm:us-east-2:000000000000:certificate/yours
    # Below the server's own 620 s, or the balancer would reuse a connection that is being closed.
    # HTTP/2 is off, as on the server itself, because with it the Python SDK does not say when it abandons a stream.
    alb.ingress.kubernetes.io/load-balancer-attributes: idle_timeout.timeout_seconds=600,routing.http2.enabled=false
