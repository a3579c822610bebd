//! What the gate takes from a passkey, with no console in between, and what the daemon will relay.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use indoc::formatdoc;
use serde_json::{Value, json};
use ssh_key::encoding::{Encode, Mpint};
use ssh_key::{HashAlg, SshSig};

use crate::support::client::{Client, Passkey};
use crate::support::{Lab, Ran, has, wait_until};

const SIGNERS: &str = ".agentlab/allowed_signers";
const CONSOLE: &str = "https://lab.example.com";

fn enrol(lab: &Lab, passkey: &Passkey) -> String {
    lab.commit(
        SIGNERS,
        &format!(
            "{}phone {}\n",
            lab.read(SIGNERS),
            passkey.public().to_openssh().unwrap()
        ),
    );
    lab.approve(&["--trunk"])
}

/// An approval of the head, made from OpenSSH's own description of the format. `alter` comes after
/// the signing.
fn forge(lab: &Lab, since: &str, passkey: &Passkey, alter: fn(String) -> String) -> String {
    let tree = lab.git(&["rev-parse", "HEAD^{tree}"]);
    let who = "a <a@example.com> 1800000000 +0000";
    let head = format!(
        "tree {tree}\nparent {}\nauthor {who}\ncommitter {who}\n",
        lab.head()
    );
    let message = format!("\nApprove\n\nApproves-Since: {since}\nApproves-Tree: {tree}\n");
    let challenge = SshSig::signed_data(
        "git",
        HashAlg::Sha512,
        format!("{head}{message}").as_bytes(),
    )
    .unwrap();
    let (authenticator, client, signature) =
        passkey.sign(&BASE64_URL_SAFE_NO_PAD.encode(challenge));
    let strings = |parts: &[&[u8]]| {
        parts
            .iter()
            .flat_map(|part| part.encode_vec().unwrap())
            .collect::<Vec<u8>>()
    };
    let numbers = <[_; 2]>::from(signature.split_bytes())
        .map(|number| Mpint::from_bytes(&number).unwrap().encode_vec().unwrap());
    let inner = [
        strings(&[
            b"webauthn-sk-ecdsa-sha2-nistp256@openssh.com",
            &numbers.concat(),
        ]),
        authenticator[32..].into(),
        strings(&[passkey.origin.as_bytes(), client.as_bytes(), b""]),
    ];
    let outer = strings(&[
        &passkey.public().to_bytes().unwrap(),
        b"git",
        b"",
        b"sha512",
        &inner.concat(),
    ]);
    let encoded = BASE64_STANDARD.encode([b"SSHSIG\0\0\0\x01", &outer[..]].concat());
    let lines: String = encoded
        .as_bytes()
        .chunks(70)
        .map(|line| format!(" {}\n", str::from_utf8(line).unwrap()))
        .collect();
    let commit = formatdoc! {"
        {head}gpgsig -----BEGIN SSH SIGNATURE-----
        {lines} -----END SSH SIGNATURE-----
        {alter}",
        alter = alter(message),
    };
    Ran::of(
        lab.command("git")
            .args(["hash-object", "-w", "-t", "commit", "--stdin"]),
        &commit,
    )
    .ok()
}

fn git_verifies(lab: &Lab, commit: &str) -> bool {
    let setting = format!("gpg.ssh.allowedSignersFile={SIGNERS}");
    Ran::of(
        lab.command("git")
            .args(["-c", &setting, "verify-commit", commit]),
        "",
    )
    .code
        == Some(0)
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
    let same: fn(String) -> String = |message| message;
    let cases = [
        (
            Passkey {
                flags: 0x01,
                ..good.clone()
            },
            same,
            true,
            "did not verify its user",
        ),
        (
            at("https://evil.example.com"),
            same,
            true,
            "was used at https://evil.example.com",
        ),
        (at("https://sub.lab.example.com"), same, true, "was used at"),
        (
            at("https://lab.example.com:8443"),
            same,
            true,
            "was used at",
        ),
        (at("http://lab.example.com"), same, true, "was used at"),
        (
            Passkey {
                is_framed: true,
                ..good.clone()
            },
            same,
            true,
            "was used at",
        ),
        (
            Passkey::at("https://evil.example.com"),
            same,
            false,
            "not an allowed signer",
        ),
        (
            Passkey {
                kind: "webauthn.create",
                ..good.clone()
            },
            same,
            false,
            "does not match",
        ),
        (
            good.clone(),
            |message| message + "Runs: plans/more.md\n",
            false,
            "does not match",
        ),
    ];
    for (passkey, alter, git_accepts, why) in cases {
        let commit = forge(&lab, &since, &passkey, alter);
        lab.git(&["merge", "--quiet", &commit]);
        let report = lab.json(&["verify"]);
        has(
            report["rejected"].as_array().unwrap().last().unwrap()["reason"].to_string(),
            why,
        );
        assert_eq!(git_verifies(&lab, &commit), git_accepts, "{why}");
        assert_eq!(report["trunk"]["approved"], json!(since), "{why}");
    }
    let commit = forge(&lab, &since, &good, same);
    lab.git(&["merge", "--quiet", &commit]);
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
    let shown = |what: &str, test: &dyn Fn(&Value) -> bool| {
        wait_until(what, || test(&client.get("/status")))
    };
    shown("it is in review", &|status| {
        status["tasks"][0]["state"] == "review"
    });
    let offer = || json!({"task": "work", "override": true, "offer": client.get("/offer?task=work")["offer"]});
    let sign = |mut request: Value, passkey: &Passkey| {
        let challenge = client.post("/approvals/challenge", request.clone()).json();
        (request["at"], request["assertion"]) = (
            challenge["at"].clone(),
            passkey.assertion(&challenge["challenge"]),
        );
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
    let earlier = |seconds| {
        json!(
            signed["at"]
                .as_str()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .unwrap()
                - jiff::SignedDuration::from_secs(seconds)
        )
    };
    let refused = [
        with(&signed, "override", json!(false)),
        with(&without_plan, "skip", json!(["one"])),
        with(&signed, "at", earlier(1)),
        with(&signed, "at", earlier(601)),
        sign(
            offer(),
            &Passkey {
                secret: 3,
                ..passkey.clone()
            },
        ),
        sign(
            offer(),
            &Passkey {
                flags: 0x01,
                ..passkey.clone()
            },
        ),
    ];
    assert_eq!(refused.map(relay), [422, 403, 403, 409, 403, 403]);
    lab.sh(
        "git branch -f agent/script/work $(git commit-tree -p agent/script/work -m More \
         agent/script/work^{tree})",
    );
    assert_eq!(
        client.post("/approvals/challenge", signed.clone()).status,
        409
    );
    assert_eq!(relay(signed.clone()), 409);
    shown("it has seen the branch", &|status| {
        status["tasks"][0]["head"] == *lab.git(&["rev-parse", "agent/script/work"])
    });
    let signed = sign(offer(), &passkey);
    lab.laptop(&hub)
        .run(&["task", "Later", "--not-before", "2999-01-01"])
        .ok();
    assert_eq!(relay(signed), 409);
    assert_eq!(lab.executions(), Vec::<String>::new());

    shown("it has seen trunk", &|status| {
        status["tasks"].as_array().unwrap().len() == 2
    });
    let signed = sign(offer(), &passkey);
    let commit = client.post("/approvals", signed.clone()).json()["commit"].take();
    shown("it has run", &|status| {
        status["executions"][0]["state"] == "succeeded"
    });
    assert_eq!(relay(signed), 409);
    assert_eq!(lab.effects(), "ran\n");
    assert!(
        git_verifies(&lab, commit.as_str().unwrap())
            && commit == *lab.git(&["-C", &hub, "rev-parse", "main"])
    );
}
