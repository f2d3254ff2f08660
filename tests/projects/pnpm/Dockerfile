FROM node:22 AS build
COPY . /src
FROM nginx:alpine
COPY --from=build /src/packages/app /usr/share/nginx/html
