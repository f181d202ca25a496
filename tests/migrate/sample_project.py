"""Writes a project of E2B's older command line, for the tests that read it and those that build it."""

HOSTED_ID = "rki5dems9wqfm4r03t7g"
FILES = {
    "e2b.toml": f"""# This is a config for E2B sandbox template.
team_id = "460355b3-4f64-48f9-9a16-4442817f79f5"
memory_mb = 512
start_cmd = "id -un >/started; sleep 9999"
ready_cmd = "test -s /started"
dockerfile = "e2b.Dockerfile"
template_name = "my-agent"
template_id = "{HOSTED_ID}"
""",
    "e2b.Dockerfile": """ARG TAG=latest
FROM --platform=linux/amd64 e2bdev/base:${TAG} AS only
ENV GREETING="hello  there" PRICE='$5' \\
    # A comment inside.
    PLACE=/srv
ARG PLACE=/ignored
COPY --chown=user *.txt src ${PLACE}/
RUN echo "$GREETING" \\
  && ls /srv >/listed
EXPOSE 80
CMD ["unused"]
""",
    ".dockerignore": "# Secrets\n**/*.key\nprivate*\n!private-not.txt\n",
}
SAVED_AS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
}


def write_project(folder, encode=str.encode):
    (folder / "src").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_bytes(encode(text))
    for name in ("a.txt", "private.txt", "private-not.txt", "src/main.py", "src/id.key"):
        (folder / name).write_text(name)
    return folder
