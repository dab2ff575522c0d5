# One client, on a site's own machine. It opens no port. See docs/edge.md.
name: fedskew-edge

services:
  client:
    extends: {file: ../../docker/images.yml, service: client}
    command: [--data, "/data/${FEDSKEW_SHARD:?Set it to the shard's name in FEDSKEW_DATA}"]
    user: ${FEDSKEW_USER:?Set it to the UID:GID that owns the kit, as `id` shows them}
    environment:
      https_proxy: ${FEDSKEW_PROXY:-${https_proxy:-}}
      FEDSKEW_JSON_LOGS: ${FEDSKEW_JSON_LOGS:-}
    volumes:
      - type: bind
        source: ${FEDSKEW_KIT:?Set it to the kit's path}
        target: /site/client.kit
        read_only: true
      # The folder and not the file, so that the client sees a shard that was replaced.
      - type: bind
        source: ${FEDSKEW_DATA:?Set it to the folder that holds the shard}
        target: /data
        read_only: true
      - state:/state
    restart: unless-stopped
    logging: {driver: local} # It rotates.
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

secrets:
  build-ca:
    file: ${FEDSKEW_BUILD_CA:-../../docker/empty/.keep}

volumes:
  state:
