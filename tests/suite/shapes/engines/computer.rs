//! A stand-in for someone's computer, with one engine and agentlab installed. Starting it needs
//! root.
//!
//! It is a Debian system in memory and in namespaces of its own, so it touches none of this
//! machine's accounts, mounts or interfaces, and nothing is left of it when it ends.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use indoc::{formatdoc, indoc};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::engine::tools_image;
use crate::support::{Ran, images, wait_until};

const PERSON_UID: u32 = 1000;

/// crun refuses a machine that has both versions of cgroups, and Podman's default limits are more
/// than some machines allow. The buildx plugin is where only a test that links to it finds it.
const INSTALL: &str = indoc! {r#"
    RUN apt-get install -y --no-install-recommends docker.io docker-cli rootlesskit podman crun \
        catatonit uidmap iproute2 openssh-client
    RUN apt-get download docker-buildx && dpkg --extract docker-buildx_*.deb /opt/buildx
    RUN useradd --create-home --uid 1000 person
    RUN printf '%s\n' '[engine]' 'runtime = "runc"' '[containers]' \
        'default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]' >/etc/containers/containers.conf
"#};

/// It lives until its standard input is closed.
const BOOT: &str = indoc! {r#"
    mkdir root
    mount -t tmpfs -o mode=755 none root
    container=$(docker create --network=none "$IMAGE" true)
    docker export "$container" | tar -x -C root
    docker rm "$container"
    docker save "$TOOLS" >root/tools.tar
    cp "$PROGRAMS/agentlab" "$PROGRAMS/agentlab-guest" root/usr/local/bin
    cd root
    rm .dockerenv
    mount -t proc none proc
    mount --rbind /sys sys
    mount --rbind /dev dev
    mount -t tmpfs none dev/shm
    mkdir old
    pivot_root . old
    cd /
    hash -r
    umount --lazy old
    mount --make-rshared /
    ip link set lo up
    install -d -o person -m 700 /run/user/1000
    echo booted
    exec catatonit -- cat
"#};

const NO_NETWORK: &str = "--bridge=none --iptables=false --ip-forward=false --ip-masq=false";

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Docker,
    RootlessDocker,
    Podman,
    RootlessPodman,
}

impl Engine {
    pub fn is_rootless(self) -> bool {
        matches!(self, Self::RootlessDocker | Self::RootlessPodman)
    }

    pub fn socket(self) -> &'static str {
        match self {
            Self::Docker => "/var/run/docker.sock",
            Self::RootlessDocker => "/run/user/1000/docker.sock",
            Self::Podman => "/run/podman/podman.sock",
            Self::RootlessPodman => "/run/user/1000/podman/podman.sock",
        }
    }

    fn start_script(self) -> String {
        let socket = self.socket();
        match self {
            Self::Docker => format!("dockerd {NO_NETWORK}"),
            // Told of a RootlessKit that has no network of its own, Docker 26 fails at `/version`.
            Self::RootlessDocker => formatdoc! {"
            rootlesskit --copy-up=/etc --copy-up=/run --propagation=rslave \
            env -u ROOTLESSKIT_STATE_DIR dockerd --rootless --host=unix://{socket} \
            --data-root=$HOME/data --exec-root=$HOME/exec --pidfile=$HOME/pid {NO_NETWORK}"},
            Self::Podman | Self::RootlessPodman => {
                format!("mkdir -p $(dirname {socket}); podman system service --time=0")
            }
        }
    }
}

pub struct Computer {
    pub engine: Engine,
    process: Child,
    /// The id, on this machine, of its first process.
    first_process: String,
    _folder: TempDir,
}

impl Computer {
    /// Returns once the engine answers and has [`tools_image`].
    pub fn with(engine: Engine) -> Self {
        let computer = Self::boot(engine);
        let start = engine.start_script();
        computer.sh(&format!("({start}) </dev/null >~/engine.log 2>&1 &"));
        wait_until("the engine answers", || {
            computer.docker("version").code == Some(0)
        });
        computer.docker("load --input=/tools.tar").ok();
        computer.as_root("rm /tools.tar");
        computer
    }

    fn boot(engine: Engine) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log_path = folder.path().join("log");
        let log = File::create(&log_path).unwrap();
        let programs = Path::new(env!("CARGO_BIN_EXE_agentlab")).parent().unwrap();
        let mut process = Command::new("unshare")
            .args(["--net", "--mount", "--ipc", "--uts", "--pid", "--fork"])
            .args(["sh", "-ec", BOOT])
            .env("IMAGE", image())
            .env("TOOLS", tools_image())
            .env("PROGRAMS", programs)
            .current_dir(folder.path())
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        wait_until("the computer has booted", || {
            let log = fs::read_to_string(&log_path).unwrap();
            let has_ended = process.try_wait().unwrap().is_some();
            assert!(!has_ended, "it needs root: {log}");
            log.contains("booted")
        });
        let mut children = Command::new("pgrep");
        children.args(["--parent", &process.id().to_string()]);
        Self {
            engine,
            first_process: Ran::of(&mut children, "").ok(),
            process,
            _folder: folder,
        }
    }

    /// Runs a script as the engine's owner, in `~/lab`. No variable names the engine.
    pub fn run(&self, script: &str) -> Ran {
        let uid = if self.engine.is_rootless() {
            PERSON_UID
        } else {
            0
        };
        self.run_as(uid, script)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script).ok()
    }

    #[track_caller]
    pub fn as_root(&self, script: &str) {
        self.run_as(0, script).ok();
    }

    /// Runs agentlab with `--json`, and parses what it prints, whatever its exit code.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        let ran = self.run(&format!("agentlab {arguments} --json"));
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    /// Runs the docker CLI, even if [`Self::uninstall_docker_cli`] has taken it off the `PATH`.
    pub fn docker(&self, arguments: &str) -> Ran {
        let socket = self.engine.socket();
        self.run(&format!(
            "PATH=$PATH:/opt docker --host=unix://{socket} {arguments}"
        ))
    }

    pub fn uninstall_docker_cli(&self) {
        self.as_root("mv /usr/bin/docker /opt");
    }

    /// Writes a file, at a path from `~/lab`.
    pub fn write(&self, path: &str, text: &str) {
        self.sh(&format!(
            "mkdir -p $(dirname {path}); cat >{path} <<'END_OF_FILE'\n{text}\nEND_OF_FILE"
        ));
    }

    fn run_as(&self, uid: u32, script: &str) -> Ran {
        let id = uid.to_string();
        let mut command = Command::new("nsenter");
        command
            .args(["--target", &self.first_process])
            .args(["--net", "--mount", "--ipc", "--uts", "--pid"])
            .args(["--setuid", &id, "--setgid", &id])
            .args(["env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"]);
        if uid == 0 {
            command.args(["HOME=/root", "USER=root"]);
        } else {
            command.args(["HOME=/home/person", "USER=person"]);
            command.arg(format!("XDG_RUNTIME_DIR=/run/user/{uid}"));
        }
        let script = format!("mkdir -p ~/lab; cd ~/lab\n{script}");
        Ran::of(command.args(["sh", "-ec", &script]), "")
    }
}

impl Drop for Computer {
    fn drop(&mut self) {
        // Their cgroups are this machine's, and only the engine removes them.
        let containers = self.docker("ps --quiet").stdout.replace('\n', " ");
        self.docker(&format!("rm --force {containers}"));
        // This closes its standard input, and the end of its first process ends all the others.
        let _ = self.process.wait();
    }
}

/// An image of Debian with Docker and Podman, and what each needs to be rootless.
fn image() -> &'static str {
    static BUILT: OnceLock<String> = OnceLock::new();
    BUILT.get_or_init(|| images::tools_with("engines", INSTALL))
}
