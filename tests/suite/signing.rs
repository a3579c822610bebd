//! Each kind of key signs through git, and stock git agrees with agentlab about the result.

use indoc::indoc;

use crate::support::security_key::SecurityKey;
use crate::support::{Lab, has};

fn approves_with(lab: &Lab, key: &str) {
    lab.run(&["init", "--yes", "--key", key]).ok();
    lab.plan("one", "true");
    lab.approve(&["--trunk"]);
    lab.sh("git -c gpg.ssh.allowedSignersFile=.agentlab/allowed_signers verify-commit HEAD");
    assert_eq!(lab.executions(), ["plans/one.md pending"]);

    lab.sh(indoc! {"
        git cat-file commit HEAD | sed 's/^Approve main/Forged/' >../forged
        git reset -q $(git hash-object -t commit -w ../forged)
    "});
    has(
        lab.run(&["verify"]).stdout,
        "its signature does not match it",
    );
}

#[test]
fn ed25519_ecdsa_and_rsa_keys_approve() {
    for kind in [
        "ed25519",
        "ecdsa -b 256",
        "ecdsa -b 384",
        "ecdsa -b 521",
        "rsa -b 2048",
    ] {
        let lab = Lab::empty();
        let (key, _) = lab.key("key", kind);
        approves_with(&lab, &key);
    }
}

#[test]
fn security_keys_approve_through_ssh_agent() {
    for key in [SecurityKey::Ed25519, SecurityKey::Ecdsa] {
        let mut lab = Lab::empty();
        let socket = lab.beside("agent.sock");
        let public = lab.beside("key.pub");
        std::fs::write(&public, key.plug_in(&socket)).unwrap();
        lab.env
            .insert("SSH_AUTH_SOCK".into(), socket.display().to_string());
        approves_with(&lab, public.to_str().unwrap());
    }
}

#[test]
fn a_weak_or_missing_key_is_refused_with_the_fix() {
    let lab = Lab::empty();
    let (weak, _) = lab.key("weak", "rsa -b 1024");
    has(
        lab.run(&["init", "--yes", "--key", &weak]).refused(),
        "2048 bits or more",
    );

    let lab = Lab::offline();
    lab.plan("one", "true");
    std::fs::remove_dir_all(lab.beside("home/.ssh")).unwrap();
    has(
        lab.run(&["approve", "--trunk"]).refused(),
        "cannot be read\nhint: restore it",
    );
    lab.git(&["config", "--unset", "user.signingkey"]);
    has(
        lab.run(&["approve", "--trunk"]).refused(),
        "there is no signing key for this repo\nhint: name one",
    );
}
