# cref for the X2's development computer, where SDK 1.2 and later allow user programs only in a container.
# Build it where there is internet access, then copy it to the robot and start it with container/run:
#   podman build --platform linux/arm64 --tag cref .
FROM docker.io/library/ros:humble-ros-base-jammy

RUN apt-get update \
    && apt-get install --yes --no-install-recommends libudev1 libusb-1.0-0 python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /tmp/cref/
COPY assets /tmp/cref/assets
COPY profiles /tmp/cref/profiles
COPY cref_cli /tmp/cref/cref_cli
# ROS needs the system's Python packages, and numpy 2 breaks Humble's bindings.
RUN python3 -m venv --system-site-packages /opt/cref \
    && /opt/cref/bin/pip install --no-cache-dir "/tmp/cref[robot]" "numpy<2" \
    && ln -s /opt/cref/bin/cref /usr/local/bin/cref \
    && rm -rf /tmp/cref

COPY container/with-ros /usr/local/bin/with-ros
# udev events do not reach a container, so SDL must watch /dev/input itself to see a gamepad plugged in.
ENV SDL_JOYSTICK_DISABLE_UDEV=1
# cref must not be the main process: when that ends, the container's other processes are killed, the watchdog included.
ENTRYPOINT []
CMD ["sleep", "infinity"]
