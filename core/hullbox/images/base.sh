# shellcheck shell=sh
# Runs inside the base tree once its packages are installed.
set -eu

useradd --create-home --uid 1000 --user-group --groups sudo --shell /bin/bash user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 0440 /etc/sudoers.d/user

ln -s yarnpkg /usr/bin/yarn

# As on E2B, `pip install` and `npm install -g` need neither sudo nor a virtual environment.
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >/etc/pip.conf
mkdir -p /code /usr/local/lib/node_modules "$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"
chmod -R a+rwX /code /usr/local
