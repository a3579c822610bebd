FROM agentlab-test-tools
RUN apt-get install -y --no-install-recommends golang-go
# As in the official image, Go is on no PATH but this one, which /etc/profile drops.
RUN rm /usr/bin/go
ENV GOPATH=/go PATH=/usr/lib/go/bin:$PATH

# The module is downloaded from a folder that is laid out as a proxy, and that is then removed.
COPY words /tmp/words
RUN versions=/tmp/proxy/example.com/words/@v && mkdir -p $versions \
 && cd /tmp/words && git init -q && git add . \
 && git archive -o $versions/v1.0.0.zip --prefix=example.com/words@v1.0.0/ $(git write-tree) \
 && cp go.mod $versions/v1.0.0.mod \
 && echo '{"Version": "v1.0.0"}' >$versions/v1.0.0.info \
 && cd / && GOPROXY=file:///tmp/proxy GOSUMDB=off go mod download example.com/words@v1.0.0 \
 && rm -r /tmp/proxy /tmp/words
