//! The egress proxy, with real clients against servers on loopback. The servers are on 127.0.0.2,
//! because in a workspace 127.0.0.1 is the workspace's own and bypasses the proxy.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::model::{Model, Reply};
use crate::support::tls::Authority;
use crate::support::{Lab, engine, has};

/// A server that replies with the request's `Host` and body.
fn echo_server() -> Model {
    Model::at("127.0.0.2", None, |request| {
        Reply::json(200, &json!([request.headers["host"], request.body]))
    })
}

/// A package for npm, one for pip and a git repo, served as files over both HTTP and TLS.
fn packages(lab: &Lab, authority: &Authority) -> Model {
    let folder = lab.production.clone();
    engine::in_peers_image(
        &folder,
        indoc! {r#"
            mkdir -p /tmp/package /tmp/wheel/hello-1.dist-info simple/hello
            cd /tmp
            echo '{"name": "hello", "version": "1.0.0"}' >package/package.json
            echo 'console.log("from npm")' >package/index.js
            tar czf /here/hello.tgz package
            cd wheel
            echo 'print("from pip")' >hello.py
            touch hello-1.dist-info/RECORD
            info=hello-1.dist-info
            printf 'Metadata-Version: 2.1\nName: hello\nVersion: 1\n' >$info/METADATA
            printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$info/WHEEL
            python3 -m zipfile -c /here/hello-1-py3-none-any.whl *
            echo '<a href="/hello-1-py3-none-any.whl">hello</a>' >/here/simple/hello/index.html
            git init -q
            echo 'from git' >README
            git add README
            git -c user.name=a -c user.email=a@localhost commit -qm One
            git clone -q --bare . /here/repo.git
            git -C /here/repo.git update-server-info
        "#},
    );
    Model::at("127.0.0.2", Some(authority.clone()), move |request| {
        let path = request.path.split('?').next().unwrap();
        if path == "/hello" {
            return npm_listing(&request.headers["host"]);
        }
        let file = folder.join(path.trim_start_matches('/'));
        let Ok(bytes) = std::fs::read(&file).or_else(|_| std::fs::read(file.join("index.html")))
        else {
            return Reply::json(404, &json!({}));
        };
        let kind = if path.ends_with('/') {
            "text/html"
        } else {
            "application/octet-stream"
        };
        Reply::bytes(kind, [bytes]).header("cache-control", "max-age=3600")
    })
}

/// What an npm registry at `host` says of the package `hello`.
fn npm_listing(host: &str) -> Reply {
    let tarball = format!("https://{host}/hello.tgz");
    let version = json!({"name": "hello", "version": "1.0.0", "dist": {"tarball": tarball}});
    let listing =
        json!({"name": "hello", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    Reply::json(200, &listing)
}

#[test]
#[ignore = "needs a Docker engine"]
fn npm_pip_git_and_curl_work_through_it_and_set_up_is_cached() {
    let lab = Lab::empty().on_engine();
    // Through a proxy, Node checks the certificate of an address against the name `localhost`.
    let authority = Authority::vouching_for(&["127.0.0.2", "localhost"]);
    let server = packages(&lab, &authority);
    let address = server.address();
    let image = engine::peers_image();
    lab.write(
        ".agentlab/config.yaml",
        &formatdoc! {"
            version: 1
            agents: {{script: {{{scripted}, egress: ['{address}']}}}}
            checks: {{installed: test -d node_modules/hello}}
            workspace:
              image: {image}
              setup: >-
                npm install --no-save --no-audit --cafile ca.pem
                --registry https://{address} hello
            ",
            scripted = crate::support::lab::SCRIPTED,
        },
    );
    lab.run(&["init", "--yes"]).ok();
    lab.commit("ca.pem", &authority.pem);
    let script = formatdoc! {"
        set -e
        node node_modules/hello >out
        pip install -q --cert ca.pem --index-url https://{address}/simple --target /tmp/lib hello
        python3 /tmp/lib/hello.py >>out
        git -c http.sslCAInfo=$PWD/ca.pem clone -q https://{address}/repo.git /tmp/secure
        git clone -q http://{address}/repo.git /tmp/plain
        cat /tmp/secure/README /tmp/plain/README >>out
        curl -sf --cacert ca.pem https://{address}/repo.git/HEAD | cut -c1-4 >>out
    "};
    for id in ["first", "second"] {
        lab.script(id, "", &script);
    }
    lab.up_once();

    for id in ["first", "second"] {
        has(lab.expect(id, "review"), "ready");
        assert_eq!(lab.changed(id), "out");
        assert_eq!(
            lab.on_branch(id, "out"),
            "from npm\nfrom pip\nfrom git\nfrom git\nref:"
        );
    }
    let requests = server.received();
    let downloads = requests
        .iter()
        .filter(|request| request.path == "/hello.tgz");
    assert_eq!(downloads.count(), 1, "of four set-ups");
    has(
        lab.run(&["review", "first"]).ok(),
        &format!("granted egress: {address}\n  reached egress: {address} ×"),
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_host_that_is_not_granted_is_denied_and_the_line_that_is_offered_allows_it() {
    let granted = echo_server();
    let other = echo_server();
    let lab = Lab::with(&formatdoc! {r#"
        agents:
          script: {{SCRIPTED, egress: ["{granted_address}"]}}
        retry: {{times: 0}}
        "#,
        granted_address = granted.address(),
    });
    let script = formatdoc! {"
        curl -s -H 'host: elsewhere' -d 7 {granted_url} >out
        curl -s -o /dev/null -w ' %{{http_code}}' -x 127.0.0.1:17411 {granted_url} >>out
        curl -sfp {other_url} || curl -s --fail-with-body {other_url}
        ",
        granted_url = granted.url,
        other_url = other.url,
    };
    lab.script("fetch", "", &script);
    lab.up_once();
    assert_eq!(
        lab.on_branch("fetch", "out"),
        format!("[\"{}\",7] 407", granted.address())
    );
    assert!(other.received().is_empty());
    assert_eq!(
        lab.task("fetch")["denied"],
        json!([{"way": "egress", "what": other.address(), "is_allowed": false, "times": 2}])
    );

    let reason = lab.expect("fetch", "failed");
    let line = reason
        .split('`')
        .find(|part| part.starts_with("egress: "))
        .unwrap_or_else(|| panic!("{reason}"));
    lab.reconfigure(&format!("egress: [\"{}\"]", granted.address()), line);
    lab.run(&["retry", "fetch"]).ok();
    lab.up_once();
    has(lab.expect("fetch", "review"), "ready");
    assert_eq!(granted.received().len(), 2);
    assert_eq!(other.received().len(), 1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_name_with_a_private_address_needs_the_word_private() {
    let server = Model::start(|_| Reply::json(200, &json!("inside")));
    let name = server.address().replace("127.0.0.1", "localhost");
    let lab = Lab::with(&format!(
        "agents: {{script: {{SCRIPTED, egress: ['{name}']}}}}"
    ));
    lab.script("fetch", "", &format!("curl -s --noproxy '' {name} >out"));
    lab.up_once();
    has(
        lab.on_branch("fetch", "out"),
        "its address is not a public one",
    );
    has(
        lab.expect("fetch", "review"),
        &format!("\"{name} private\""),
    );

    lab.reconfigure(&name, &format!("{name} private"));
    lab.run(&["retry", "fetch"]).ok();
    lab.up_once();
    assert_eq!(lab.on_branch("fetch", "out"), "\"inside\"");
}

#[test]
#[ignore = "needs a Docker engine"]
fn set_up_neither_hides_the_agents_work_nor_passes_for_it() {
    let setup = "mkdir reports; echo made >reports/made; echo made >made; echo bump >>lock; \
        test $AGENTLAB_TASK != fails";
    let config = formatdoc! {"
        workspace: {{image: {image}, setup: '{setup}'}}
        agents: {{script: {{SCRIPTED}}}}
        retry: {{times: 0}}
        ",
        image = engine::tools_image(),
    };
    let lab = Lab::empty().on_engine().set_up("", &config);
    lab.commit("lock", "one\n");
    for (id, script) in [
        (
            "adds",
            "touch reports/new top; git add .; git commit -qm Top",
        ),
        ("edits", "echo more | tee -a lock made"),
        ("idles", ""),
        ("fails", ""),
    ] {
        lab.script(id, "", script);
    }
    lab.up_once();
    assert_eq!(lab.changed("adds"), "reports/new\ntop");
    assert_eq!(lab.changed("edits"), "lock\nmade");
    has(lab.expect("idles", "failed"), "changed nothing; see");
    has(lab.expect("fails", "failed"), "`workspace.setup` failed");
    assert_eq!(lab.git(&["branch", "--list", "*/idles", "*/fails"]), "");
}
