//! Java's build tools, which read neither `HOME` nor the variables for a proxy.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::model::{Model, Reply};
use crate::support::tls::Authority;
use crate::support::{Lab, images};

#[test]
#[ignore = "needs a Docker engine"]
fn maven_and_gradle_download_through_the_proxy_and_only_once() {
    // The first layer is also that of `projects/java`.
    let steps = indoc! {"
        RUN apt-get install -y --no-install-recommends maven
        RUN apt-get install -y --no-install-recommends gradle
    "};
    let image = images::tools_with("java", steps);
    let authority = Authority::vouching_for(&["127.0.0.2"]);
    let coordinates = "<groupId>org.example</groupId><artifactId>base</artifactId>\
                       <version>1</version>";
    let model = "<modelVersion>4.0.0</modelVersion><packaging>pom</packaging>";
    let base = format!("<project>{model}{coordinates}</project>");
    let server = Model::at("127.0.0.2", Some(authority.clone()), move |request| {
        if request.path.ends_with("/base-1.pom") {
            Reply::bytes("text/xml", [base.clone().into_bytes()])
        } else {
            Reply::json(404, &json!({}))
        }
    });
    let address = server.address();
    let config = format!("agents: {{script: {{SCRIPTED, egress: ['{address}']}}}}");
    let lab = Lab::empty().on_engine();
    let lab = lab.set_up(&image, &config);
    lab.commit("ca.pem", &authority.pem);
    let pom = formatdoc! {"
        <project>
          {model}<artifactId>child</artifactId><parent>{coordinates}</parent>
          <repositories>
            <repository><id>central</id><url>https://{address}/maven</url></repository>
          </repositories>
        </project>
    "};
    lab.commit("pom.xml", &pom);
    let build = formatdoc! {"
        repositories {{ maven {{ url 'https://{address}/gradle' }} }}
        configurations {{ needed }}
        dependencies {{ needed 'org.example:base:1' }}
        task fetch {{ doLast {{ configurations.needed.resolvedConfiguration.rethrowFailure() }} }}
    "};
    lab.commit("build.gradle", &build);
    // Java bypasses a proxy for all of 127.*, unless its list of such hosts is empty.
    let script = indoc! {r#"
        set -e
        export GRADLE_OPTS="$GRADLE_OPTS -Dhttp.nonProxyHosts="
        keytool -importcert -noprompt -file ca.pem -keystore /tmp/trust -storepass made-up
        trust='-Djavax.net.ssl.trustStore=/tmp/trust -Djavax.net.ssl.trustStorePassword=made-up'
        export JAVA_TOOL_OPTIONS=$trust
        mvn --batch-mode validate
        gradle --project-cache-dir /tmp/project fetch
        touch out
    "#};
    for id in ["first", "second"] {
        lab.script(id, "", script);
        lab.up_once();
        lab.expect(id, "review");
    }

    let requests = server.received();
    for tool in ["maven", "gradle"] {
        let path = format!("/{tool}/org/example/base/1/base-1.pom");
        let downloads = requests.iter().filter(|request| request.path == path);
        assert_eq!(downloads.count(), 1, "{tool}");
    }
}
