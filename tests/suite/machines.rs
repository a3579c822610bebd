//! Agents and targets on a second engine, behind a real sshd and behind TLS. Starting that engine needs root.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::engine::{Container, bare_image, docker};
use crate::support::lab::plan;
use crate::support::servers::{free_port, serve};
use crate::support::{Lab, has, wait_until};

struct SecondEngine {
    process: Child,
    folder: tempfile::TempDir,
}

impl SecondEngine {
    /// In namespaces of its own, so that it touches none of the first one's mounts or interfaces.
    fn start(lab: &Lab) -> Self {
        let folder = tempfile::Builder::new().prefix("al").tempdir().unwrap();
        let line = "mount -t tmpfs none /run; exec dockerd --host unix://$PWD/docker.sock --data-root $PWD/data --exec-root $PWD/exec \
                    --pidfile $PWD/pid --bridge=none --iptables=false --ip-forward=false --ip-masq=false >log 2>&1";
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "sh", "-ec", line]).current_dir(&folder).stdin(Stdio::null());
        let mut engine = Self { process: command.spawn().unwrap(), folder };
        wait_until("the second engine answers", || {
            let log = std::fs::read_to_string(engine.folder.path().join("log"));
            assert!(engine.process.try_wait().unwrap().is_none(), "it needs root and dockerd: {log:?}");
            docker(&[&engine.flag(), "version"]).code == Some(0)
        });
        lab.sh(&format!("docker save {} | docker {} load", bare_image(), engine.flag()));
        engine
    }

    fn flag(&self) -> String {
        format!("--host=unix://{}/docker.sock", self.folder.path().display())
    }

    fn front(&self, keys: &Path, script: &str, port: u16) -> Container {
        let socket = format!("--volume={}/docker.sock:/var/run/docker.sock", self.folder.path().display());
        serve(&[&socket, &format!("--volume={}:/keys", keys.display()), "--workdir=/keys"], script, port)
    }
}

impl Drop for SecondEngine {
    fn drop(&mut self) {
        let containers = docker(&[&self.flag(), "ps", "--quiet"]).stdout;
        containers.lines().for_each(|id| drop(docker(&[&self.flag(), "rm", "--force", id])));
        let _ = (kill_process(Pid::from_child(&self.process), Signal::TERM), self.process.wait());
    }
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn an_agent_and_a_target_use_their_own_engine_and_one_that_is_down_holds_only_its_work() {
    let (ssh_port, tls_port, lab) = (free_port(), free_port(), Lab::empty().on_engine());
    let (second, keys) = (SecondEngine::start(&lab), lab.beside("keys"));
    // ssh reads no config from a HOME that is not the account's own.
    lab.sh(
        r#"mkdir ../keys; cd ../keys; for name in host user; do ssh-keygen -q -t ed25519 -N '' -f $name; done
printf '#!/bin/sh\nexec %s -F none -i %s/user -o UserKnownHostsFile=%s/known "$@"\n' "$(command -v ssh)" "$PWD" "$PWD" >ssh
chmod +x ssh; echo "* $(cat host.pub)" >known; sed -i 's/^\*/[127.0.0.1]:*/' known"#,
    );
    let path = format!("{}:{}", keys.display(), lab.env["PATH"]);
    let config = format!(
        "agents:
  near: {{SCRIPTED}}
  far: {{SCRIPTED, engine: 'ssh://root@127.0.0.1:{ssh_port}'}}
targets:
  production: {{MOUNTS, engine: 'tcp://127.0.0.1:{tls_port}', certs: '{}'}}",
        keys.display()
    );
    let lab = lab.with_secrets(&[("PATH", &path)]).set_up(bare_image(), &config);
    lab.script("here", "agent: near", "");
    lab.script("there", "agent: far", "");
    lab.reconfigure(crate::support::lab::SCRIPTED, "kind: command, command: 'echo done >out'");
    lab.reconfigure(crate::support::lab::SCRIPTED, "kind: command, command: 'echo done >far'");
    lab.commit("plans/ship.md", &plan("echo ran >>/srv/log"));
    lab.approve(&["--trunk"]);

    lab.up_once();
    lab.expect("here", "review");
    has(lab.expect("there", "waiting"), "Connection refused");
    assert_eq!(lab.executions(), ["plans/ship.md pending"]);

    let sshd = format!(
        "mkdir -p /run/sshd; exec /usr/sbin/sshd -De -f /dev/null -h /keys/host -o ListenAddress=127.0.0.1:{ssh_port} \
         -o AuthorizedKeysFile=/keys/user.pub -o StrictModes=no"
    );
    let tls = format!(
        "issue() {{ openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \"$@\"; }}
issue -subj /CN=authority -keyout ca.key -out ca.pem
leaf='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
issue $leaf -subj /CN=engine -addext subjectAltName=IP:127.0.0.1 -keyout engine.key -out engine.pem
issue $leaf -subj /CN=client -keyout key.pem -out cert.pem
exec socat -t 60 OPENSSL-LISTEN:{tls_port},bind=127.0.0.1,fork,cert=engine.pem,key=engine.key,cafile=ca.pem,verify=1 UNIX:/var/run/docker.sock"
    );
    let _fronts = (second.front(&keys, &sshd, ssh_port), second.front(&keys, &tls, tls_port));
    lab.up_once();
    assert_eq!((lab.changed("there"), lab.effects()), ("far".into(), "ran\n".into()));
    assert_eq!(lab.executions(), ["plans/ship.md succeeded"]);
    let names = |flags: &[&str]| {
        docker(&[flags, &["ps", "-a", "--format={{.Names}}", "--filter", &lab.label()]].concat()).ok()
    };
    assert_eq!([names(&[]), names(&[&second.flag()])], [lab.container("near"), lab.container("far")]);
    has(lab.run(&["doctor"]).stdout, &format!("at ssh://root@127.0.0.1:{ssh_port}"));
    assert_eq!(lab.run(&["attach", "far", "--", "sh", "-c", "echo inside"]).ok(), "inside");
    lab.run(&["down"]).ok();
    assert_eq!(names(&[&second.flag()]), "");
}
