# shellcheck shell=sh disable=SC2154
# Runs inside a copy of base's disk. interpreter.py sets $inputs, $packages, $template_id and $build_id.
set -eu

# apt reads only the downloaded packages, and keeps nothing about them on the disk.
mkdir -p /tmp/apt/lists/partial /tmp/apt/cache/archives/partial /tmp/apt/empty
echo "deb [trusted=yes] file:$inputs/debian ./" >/tmp/apt/sources.list
cat >/tmp/apt/options <<'END'
Dir::Etc::SourceList "/tmp/apt/sources.list";
Dir::Etc::SourceParts "/tmp/apt/empty";
Dir::State::Lists "/tmp/apt/lists";
Dir::Cache "/tmp/apt/cache";
APT::Sandbox::User "root";
APT::Install-Recommends "false";
DPkg::Use-Pty "false";
DPkg::Options {
    "--force-unsafe-io";
    "--path-exclude=/usr/share/man/*";
    "--path-exclude=/usr/share/info/*";
    "--path-exclude=/usr/share/locale/*/LC_MESSAGES/*";
    "--path-exclude=/usr/share/doc/*";
    "--path-include=/usr/share/doc/*/copyright";
    "--path-include=/usr/share/man/man[0-9]";
};
END
apt-get --config-file /tmp/apt/options update
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get --config-file /tmp/apt/options --yes install $packages

if [ -d "$inputs/wheels" ]; then
    pip install --no-index --no-deps --no-cache-dir --ignore-installed "$inputs"/wheels/*.whl
fi

# matplotlib takes the glyphs that its own font lacks from the next family. It lists the fonts at its first import.
chmod go+x /root
for account in root user; do
    # shellcheck disable=SC2016
    runuser -u "$account" -- sh -euc '
        cd ~ && mkdir -p .config/matplotlib
        echo "font.family: sans-serif, Noto Sans CJK JP" >.config/matplotlib/matplotlibrc
        python3 -c "import matplotlib.font_manager"'
done

# Projects that extend E2B's interpreter start it with this script or this unit.
mkdir -p /root/.jupyter /etc/systemd/system
cat >/root/.jupyter/start-up.sh <<'END'
#!/bin/sh
# Starts the code interpreter's server unless it is running, and returns when it is ready.
[ "$(id -u)" = 0 ] || exec sudo --preserve-env --set-home env "PATH=$PATH" "$0"
exec /usr/bin/python3 /.hullbox/interpreter start
END
chmod 0755 /root/.jupyter/start-up.sh
cat >/etc/systemd/system/jupyter.service <<'END'
[Unit]
Description=The code interpreter's server

[Service]
Type=notify
User=root
ExecStart=/bin/bash -l -c 'exec /usr/bin/python3 /.hullbox/interpreter'
StandardOutput=append:/var/log/code-interpreter.log
TimeoutStartSec=1500
TimeoutStopSec=10
# Status 3 is a warm-up that failed at every attempt.
Restart=on-failure
RestartPreventExitStatus=3
# A cell that runs out of memory ends its own kernel, and not the server.
OOMPolicy=continue
TasksMax=infinity
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
END

printf 'ENV_ID=%s\nTEMPLATE_ID=%s\nBUILD_ID=%s\n' "$template_id" "$template_id" "$build_id" >/.e2b
chmod -R 0777 /usr/local
