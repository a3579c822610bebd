//! Which passkey signatures the gate accepts, with no console involved, and which the daemon
//! relays.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use ssh_key::encoding::{Encode, Mpint};
use ssh_key::{HashAlg, SshSig};

use crate::support::client::{Client, Passkey};
use crate::support::{Lab, Ran, array, has, wait_until};

const SIGNERS: &str = ".agentlab/allowed_signers";
const CONSOLE: &str = "https://lab.example.com";

/// An authenticator's flags when its user was present but not verified.
const PRESENT_ONLY: u8 = 0x01;

fn enrol(lab: &Lab, passkey: &Passkey) -> String {
    let signers = lab.read(SIGNERS);
    let key = passkey.public().to_openssh().unwrap();
    lab.commit(SIGNERS, &format!("{signers}phone {key}\n"));
    lab.approve(&["--trunk"])
}

/// Encodes each part as an SSH string.
fn ssh_strings(parts: &[&[u8]]) -> Vec<u8> {
    parts
        .iter()
        .flat_map(|part| part.encode_vec().unwrap())
        .collect()
}

/// A passkey's SSH signature of `payload`, in base64. It is written from OpenSSH's description of
/// the format, and shares no code with the gate.
fn ssh_signature(passkey: &Passkey, payload: &str) -> String {
    let challenge = SshSig::signed_data("git", HashAlg::Sha512, payload.as_bytes()).unwrap();
    let (authenticator, client, signature) =
        passkey.sign(&BASE64_URL_SAFE_NO_PAD.encode(challenge));
    let mut numbers = Vec::new();
    for number in <[_; 2]>::from(signature.split_bytes()) {
        numbers.extend(Mpint::from_bytes(&number).unwrap().encode_vec().unwrap());
    }
    let mut inner = ssh_strings(&[b"webauthn-sk-ecdsa-sha2-nistp256@openssh.com", &numbers]);
    // The flags and the counter follow the digest of the relying party.
    inner.extend(&authenticator[32..]);
    inner.extend(ssh_strings(&[
        passkey.origin.as_bytes(),
        client.as_bytes(),
        b"",
    ]));

    let public = passkey.public().to_bytes().unwrap();
    let mut outer = b"SSHSIG\0\0\0\x01".to_vec();
    outer.extend(ssh_strings(&[&public, b"git", b"", b"sha512", &inner]));
    BASE64_STANDARD.encode(outer)
}

/// Commits an approval of the head that `passkey` has signed. `unsigned` is appended to its message
/// after the signing.
fn commit_approval(lab: &Lab, since: &str, passkey: &Passkey, unsigned: &str) -> String {
    let tree = lab.git(&["rev-parse", "HEAD^{tree}"]);
    let parent = lab.head();
    let who = "a <a@example.com> 1800000000 +0000";
    let headers = format!("tree {tree}\nparent {parent}\nauthor {who}\ncommitter {who}\n");
    let message = format!("\nApprove\n\nApproves-Since: {since}\nApproves-Tree: {tree}\n");
    let signature = ssh_signature(passkey, &format!("{headers}{message}"));

    let mut commit = format!("{headers}gpgsig -----BEGIN SSH SIGNATURE-----\n");
    for line in signature.as_bytes().chunks(70) {
        commit += &format!(" {}\n", str::from_utf8(line).unwrap());
    }
    commit += &format!(" -----END SSH SIGNATURE-----\n{message}{unsigned}");
    let mut store = lab.command("git");
    store.args(["hash-object", "-w", "-t", "commit", "--stdin"]);
    let id = Ran::of(&mut store, &commit).ok();
    lab.git(&["merge", "--quiet", &id]);
    id
}

fn git_verifies(lab: &Lab, commit: &str) -> bool {
    let setting = format!("gpg.ssh.allowedSignersFile={SIGNERS}");
    let mut verify = lab.command("git");
    verify.args(["-c", &setting, "verify-commit", commit]);
    Ran::of(&mut verify, "").code == Some(0)
}

#[test]
fn the_gate_asks_more_of_a_passkey_than_git_does() {
    let lab = Lab::empty().set_up(
        "some-image",
        &format!("agents: {{script: {{SCRIPTED}}}}\nconsole: {{url: '{CONSOLE}/'}}"),
    );
    let good = Passkey::at(CONSOLE);
    let since = enrol(&lab, &good);
    let at = |origin: &str| Passkey {
        origin: origin.into(),
        ..good.clone()
    };
    // Asserts that the gate rejects this approval for the reason `why`, and returns its commit.
    let rejected = |passkey: &Passkey, unsigned: &str, why: &str| {
        let commit = commit_approval(&lab, &since, passkey, unsigned);
        let report = lab.json(&["verify"]);
        let rejection = array(&report["rejected"]).last().unwrap();
        has(rejection["reason"].to_string(), why);
        assert_eq!(report["trunk"]["approved"], json!(since), "{why}");
        commit
    };

    let unverified = Passkey {
        flags: PRESENT_ONLY,
        ..good.clone()
    };
    let framed = Passkey {
        is_framed: true,
        ..good.clone()
    };
    let accepted_by_git = [
        (unverified, "did not verify its user"),
        (
            at("https://evil.example.com"),
            "was used at https://evil.example.com",
        ),
        (at("https://sub.lab.example.com"), "was used at"),
        (at("https://lab.example.com:8443"), "was used at"),
        (at("http://lab.example.com"), "was used at"),
        (framed, "was used at"),
    ];
    for (passkey, why) in accepted_by_git {
        let commit = rejected(&passkey, "", why);
        assert!(git_verifies(&lab, &commit), "{why}");
    }

    let stranger = Passkey::at("https://evil.example.com");
    let registering = Passkey {
        kind: "webauthn.create",
        ..good.clone()
    };
    let refused_by_git = [
        (stranger, "", "not an allowed signer"),
        (registering, "", "does not match"),
        (good.clone(), "Runs: plans/more.md\n", "does not match"),
    ];
    for (passkey, unsigned, why) in refused_by_git {
        let commit = rejected(&passkey, unsigned, why);
        assert!(!git_verifies(&lab, &commit), "{why}");
    }

    let commit = commit_approval(&lab, &since, &good, "");
    assert!(git_verifies(&lab, &commit));
    assert_eq!(lab.json(&["verify"])["trunk"]["approved"], json!(commit));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_replayed_altered_or_overtaken_assertion_starts_nothing() {
    let lab = Lab::with(&formatdoc! {"
        agents: {{script: {{SCRIPTED, lane: [src]}}}}
        console: {{url: '{CONSOLE}'}}
        PRODUCTION
    "});
    let passkey = Passkey::at(CONSOLE);
    enrol(&lab, &passkey);
    lab.script("work", "", "touch outside");
    lab.plan("one", "echo ran >>/srv/log");
    let hub = lab.with_remote();
    let daemon = lab.up();
    let client = Client {
        host: "lab.example.com".into(),
        ..Client::new(&lab, &daemon, "operator")
    };
    let wait_for_status = |what: &str, test: &dyn Fn(&Value) -> bool| {
        wait_until(what, || test(&client.get("/status")))
    };
    wait_for_status("it is in review", &|status| {
        status["tasks"][0]["state"] == "review"
    });
    let offer = || {
        json!({
            "task": "work",
            "override": true,
            "offer": client.get("/offer?task=work")["offer"],
        })
    };
    let sign = |mut request: Value, passkey: &Passkey| {
        let challenge = client.post("/approvals/challenge", request.clone()).json();
        request["at"] = challenge["at"].clone();
        request["assertion"] = passkey.assertion(&challenge["challenge"]);
        request
    };
    let with = |request: &Value, field: &str, value: Value| {
        let mut request = request.clone();
        request[field] = value;
        request
    };
    let relay = |request: Value| client.post("/approvals", request).status;

    let signed = sign(offer(), &passkey);
    let without_plan = with(
        &signed,
        "offer",
        client.get("/offer?task=work&skip=one")["offer"].take(),
    );
    let signed_at: jiff::Timestamp = signed["at"].as_str().unwrap().parse().unwrap();
    let earlier = |seconds| json!(signed_at - jiff::SignedDuration::from_secs(seconds));
    let stranger = Passkey {
        secret: 3,
        ..passkey.clone()
    };
    let unverified = Passkey {
        flags: PRESENT_ONLY,
        ..passkey.clone()
    };
    assert_eq!(relay(with(&signed, "override", json!(false))), 422);
    assert_eq!(relay(with(&without_plan, "skip", json!(["one"]))), 403);
    assert_eq!(relay(with(&signed, "at", earlier(1))), 403);
    assert_eq!(relay(with(&signed, "at", earlier(601))), 409);
    assert_eq!(relay(sign(offer(), &stranger)), 403);
    assert_eq!(relay(sign(offer(), &unverified)), 403);
    lab.sh(indoc! {"
        more=$(git commit-tree -p agent/script/work -m More agent/script/work^{tree})
        git branch -f agent/script/work $more
    "});
    assert_eq!(
        client.post("/approvals/challenge", signed.clone()).status,
        409
    );
    assert_eq!(relay(signed.clone()), 409);
    wait_for_status("it has seen the branch", &|status| {
        status["tasks"][0]["head"] == *lab.git(&["rev-parse", "agent/script/work"])
    });
    let signed = sign(offer(), &passkey);
    lab.laptop(&hub)
        .run(&["task", "Later", "--not-before", "2999-01-01"])
        .ok();
    assert_eq!(relay(signed), 409);
    assert_eq!(lab.executions(), Vec::<String>::new());

    wait_for_status("it has seen trunk", &|status| {
        array(&status["tasks"]).len() == 2
    });
    let signed = sign(offer(), &passkey);
    let commit = client.post("/approvals", signed.clone()).json()["commit"].take();
    wait_for_status("it has run", &|status| {
        status["executions"][0]["state"] == "succeeded"
    });
    assert_eq!(relay(signed), 409);
    assert_eq!(lab.effects(), "ran\n");
    assert!(git_verifies(&lab, commit.as_str().unwrap()));
    assert_eq!(commit, *lab.git(&["-C", &hub, "rev-parse", "main"]));
}
