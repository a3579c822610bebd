FROM agentlab-test-tools
RUN apt-get install -y --no-install-recommends maven
RUN apt-get install -y --no-install-recommends default-jdk-headless junit4 libsurefire-java \
    libmaven-compiler-plugin-java libmaven-resources-plugin-java
COPY settings.xml /root/.m2/
