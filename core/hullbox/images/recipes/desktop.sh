# shellcheck shell=sh
# Configures the desktop. Nothing starts at boot, because E2B's clients start the display and the session themselves.

# Each sandbox makes its own id.
rm -f /var/lib/dbus/machine-id

ln -s /usr/share/novnc /opt/noVNC
ln -sf vnc.html /usr/share/novnc/index.html

# The clients give noVNC about ten seconds to start, and Debian's launcher for websockify takes longer under emulation.
# websockify would use numpy only for the browser's input, which is small.
mkdir /usr/share/novnc/utils/websockify
cat >/usr/share/novnc/utils/websockify/run <<'END'
#!/usr/bin/python3 -IWignore
import sys

sys.modules["numpy"] = None
from websockify.websocketproxy import websockify_init

websockify_init()
END
chmod 0755 /usr/share/novnc/utils/websockify/run

# The screen never goes blank, and windows are drawn without effects, which would only cost CPU time.
mkdir -p /etc/xdg/autostart /etc/xdg/xfce4/xfconf/xfce-perchannel-xml
cat >/etc/xdg/autostart/no-blanking.desktop <<'END'
[Desktop Entry]
Type=Application
Name=No screen blanking
Exec=xset s off
END
cat >/etc/xdg/xfce4/xfconf/xfce-perchannel-xml/xfwm4.xml <<'END'
<?xml version="1.0" encoding="UTF-8"?>
<channel name="xfwm4" version="1.0">
  <property name="general" type="empty">
    <property name="use_compositing" type="bool" value="false"/>
  </property>
</channel>
END

# Programs written for E2B's desktop launch these names.
add_launcher() {
    printf '[Desktop Entry]\nType=Application\nName=%s\nExec=%s %%U\nNoDisplay=true\n' "$1" "$1" \
        >"/usr/share/applications/$1.desktop"
}
printf '#!/bin/sh\nexec chromium --class=Google-chrome "$@"\n' >/usr/bin/google-chrome
chmod 0755 /usr/bin/google-chrome
add_launcher google-chrome
add_launcher firefox

# Neither browser shows a welcome page or asks a question. The guest agent writes the gateway's certificate to
# Chromium's policies, and to the file that Firefox's policies name.
cat >/etc/chromium.d/hullbox <<'END'
export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-first-run --no-default-browser-check --password-store=basic"
# Under emulation a child process takes longer than the default of 15 s to start, and the first page would stay blank.
export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --ipc-connection-timeout=600"
END
mkdir -p /etc/firefox/policies
cat >/etc/firefox/policies/policies.json <<'END'
{
  "policies": {
    "Certificates": {"Install": ["/usr/local/share/ca-certificates/hullbox.crt"]},
    "CaptivePortal": false,
    "DisableAppUpdate": true,
    "DisableTelemetry": true,
    "DNSOverHTTPS": {"Enabled": false},
    "DontCheckDefaultBrowser": true,
    "OverrideFirstRunPage": "",
    "OverridePostUpdatePage": "",
    "SkipTermsOfUse": true,
    "UserMessaging": {"SkipOnboarding": true}
  }
}
END

# These are the applications that `xdg-open` uses.
printf 'WebBrowser=firefox\nTerminalEmulator=xfce4-terminal\nFileManager=thunar\n' >/etc/xdg/xfce4/helpers.rc
{
    echo '[Default Applications]'
    for type in text/html application/pdf image/png image/jpeg x-scheme-handler/http x-scheme-handler/https; do
        echo "$type=firefox-esr.desktop"
    done
    echo 'text/plain=org.xfce.mousepad.desktop'
    echo 'inode/directory=thunar.desktop'
} >/etc/xdg/mimeapps.list
