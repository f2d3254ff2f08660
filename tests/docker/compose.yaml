name: @ID
services:
  db:
    image: @IMAGE
    container_name: @ID-db
    user: postgres
    command: [postgres, -D, /data, -h, "*", -k, "", -c, fsync=off, -c, "cluster_name=${CLUSTER:-one}"]
    stop_signal: SIGINT
    ports: ["@PORT:5432"]
    volumes: ["data:/data"]
  app:
    build: .
    image: @ID-app:dev
    command: [sh, -c, "trap exit TERM; cat /built; sleep 1000 & wait"]
    volumes: ["cache:/cache"]
volumes:
  data:
    name: @ID-data
  cache:
