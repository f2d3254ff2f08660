FROM @IMAGE
COPY which /built
