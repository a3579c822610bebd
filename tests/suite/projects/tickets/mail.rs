//! Mail in a mailbox on a real IMAP server.

use std::io::{Read, Write};
use std::net::TcpStream;

use indoc::formatdoc;

use super::{WORK, proposals};
use crate::support::engine::{Container, docker, imap_image};
use crate::support::lab::text;
use crate::support::servers::{free_port, serve, serve_from};
use crate::support::{Lab, array, has, lacks};

const PASSWORD: &str = "made-up-mail-password";

/// Dovecot, with one mailbox that any name opens.
struct MailServer {
    port: u16,
    tls_port: u16,
    container: Container,
}

impl MailServer {
    fn start() -> Self {
        let port = free_port();
        let tls_port = free_port();
        let script = formatdoc! {"
            cd /tmp
            key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
            openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
            openssl req -x509 $key -subj /CN=localhost -keyout tls.key -out tls.pem \\
              -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 \\
              -addext basicConstraints=CA:FALSE
            cat >dovecot.conf <<'END'
            dovecot_config_version = 2.4.0
            dovecot_storage_version = 2.4.0
            protocols = imap
            listen = 127.0.0.1
            log_path = /dev/stderr
            ssl_server_cert_file = /tmp/tls.pem
            ssl_server_key_file = /tmp/tls.key
            auth_failure_delay = 0
            mail_driver = maildir
            mail_path = /tmp/mail
            mail_uid = nobody
            mail_gid = nogroup
            passdb static {{
              password = {PASSWORD}
            }}
            service imap-login {{
              inet_listener imap {{
                port = {port}
              }}
              inet_listener imaps {{
                port = {tls_port}
              }}
            }}
            END
            exec dovecot -F -c dovecot.conf
        "};
        Self {
            container: serve_from(imap_image(), &[], &script, port),
            port,
            tls_port,
        }
    }

    /// Logs in, sends the command, and returns all that the server said.
    fn call(&self, command: &[u8]) -> String {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let login = format!("a LOGIN help {PASSWORD}\r\nb SELECT INBOX\r\nc ");
        let session = [login.as_bytes(), command, b"\r\nd LOGOUT\r\n"].concat();
        socket.write_all(&session).unwrap();
        let mut replies = String::new();
        socket.read_to_string(&mut replies).unwrap();
        has(&replies, "c OK");
        replies
    }

    fn deliver(&self, flags: &str, mail: &[u8]) {
        let command = format!("APPEND INBOX ({flags}) {{{}+}}\r\n", mail.len());
        self.call(&[command.as_bytes(), mail].concat());
    }
}

fn plain_mail(number: usize) -> Vec<u8> {
    format!("From: a@example.org\r\nSubject: Mail {number}\r\n\r\nWords.\r\n").into()
}

fn add_to_config(lab: &Lab, sections: &str) {
    let config = lab.read(".agentlab/config.yaml");
    lab.commit(".agentlab/config.yaml", &format!("{config}\n{sections}\n"));
    lab.approve(&["--trunk"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_mail_is_only_proposed_and_its_sender_gets_the_signed_words_once() {
    let server = MailServer::start();
    let smtp_port = free_port();
    let smtp_script = format!("exec python3 -u -m aiosmtpd -n -l 127.0.0.1:{smtp_port}");
    let smtp = serve(&[], &smtp_script, smtp_port);
    let lab = Lab::new().with_secrets(&[("MAIL", PASSWORD)]);
    lab.project("api", "acme", "");
    let port = server.port;
    add_to_config(
        &lab,
        &formatdoc! {"
        channels:
          out:
            kind: email
            url: 'smtp://127.0.0.1:{smtp_port}'
            from: help@example.com
            to: ops@example.com
            events: [execution]
        mailboxes:
          help:
            url: 'imap://127.0.0.1:{port}'
            username: help
            secret: MAIL
            senders: {{acme.example: api}}
            reply_via: out
    "},
    );
    let start = formatdoc! {"
        From: =?ISO-8859-1?Q?B=FCro?= <office@ACME.example>
        Subject: =?ISO-8859-1?Q?Rechnung_f=FCr_M=E4rz?=
        Message-ID: <first@acme.example>
        Content-Type: multipart/mixed; boundary=part

        --part
        Content-Type: text/plain; charset=ISO-8859-1
        Content-Transfer-Encoding: quoted-printable

        Gr=FC=DFe
        {WORK}
        --part
        Content-Disposition: attachment; filename=\"invoice.txt\"
        Content-Transfer-Encoding: base64

        dGhlIGludm9pY2UK
        --part--
    "};
    let mail = start.replace('\n', "\r\n");
    server.deliver("\\Seen", &plain_mail(0));
    server.deliver("", mail.as_bytes());
    lab.up_once();
    server.deliver("", mail.as_bytes());
    lab.up_once();

    assert_eq!(array(&lab.json(&["status"])["tasks"]).len(), 0);
    let [proposal] = &proposals(&lab)[..] else {
        panic!("{:?}", proposals(&lab));
    };
    assert_eq!(proposal["title"], "Rechnung für März");
    assert_eq!(proposal["project"], "api");
    has(text(&proposal["description"]), "Grüße");
    has(server.call(b"SEARCH UNSEEN"), "* SEARCH 2 3");

    let id = text(&proposal["id"]);
    lab.run(&["accept", id, "--yes"]).ok();
    lab.up_once();
    has(lab.run(&["review", id]).ok(), "+the invoice");
    lacks(smtp.log(), "MESSAGE FOLLOWS");
    lab.approve(&[id]);
    assert_eq!(lab.up_until_crash("after ticket answer#1").code, None);
    lab.up_once();
    let sent = smtp.log();
    assert_eq!(sent.matches("MESSAGE FOLLOWS").count(), 1);
    has(&sent, "To: office@ACME.example");
    has(&sent, "In-Reply-To: <first@acme.example>");
    has(&sent, "It rounds half up now.");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_flood_of_mail_waits_in_the_mailbox_and_a_bad_password_or_certificate_is_reported() {
    let server = MailServer::start();
    for number in 0..25 {
        server.deliver("", &plain_mail(number));
    }
    server.deliver("", b"\xff\xfe no header at all");
    let lab = Lab::new();
    lab.project("api", "acme", "");
    let port = server.tls_port;
    let keys = format!("url: 'imaps://127.0.0.1:{port}', username: help, secret: MAIL");
    add_to_config(&lab, &format!("mailboxes: {{help: {{{keys}}}}}"));
    lab.type_in(&["secret", "set", "MAIL"], "a-wrong-password")
        .ok();
    lab.up_once();
    has(lab.run(&["status"]).ok(), "certificate");

    let authority = docker(&["exec", &server.container.0, "cat", "/tmp/ca.pem"]).ok();
    lab.write("../ca.pem", &authority);
    let up = || lab.sh("SSL_CERT_FILE=../ca.pem agentlab up --once");
    up();
    has(lab.run(&["status"]).ok(), "it refuses the login of help");

    lab.type_in(&["secret", "set", "MAIL"], PASSWORD).ok();
    up();
    let first = proposals(&lab);
    assert_eq!(first.len(), 20);
    has(lab.run(&["status"]).ok(), "6 more tickets");
    // Reading the mail that waits does not take it out of the queue.
    server.call(b"STORE 1:* +FLAGS (\\Seen)");
    has(lab.run(&["status"]).ok(), "for the control repo");
    let id = text(&first[6]["id"]);
    lab.run(&["accept", id, "--project", "api", "--yes"]).ok();
    assert_eq!(lab.task(id)["client"], "acme");
    for proposal in &first[..5] {
        lab.run(&["decline", text(&proposal["id"])]).ok();
    }
    up();
    assert_eq!(proposals(&lab).len(), 20);
    lacks(lab.run(&["status"]).ok(), "more ticket");
}
