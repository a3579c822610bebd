//! A made-up certificate authority, for servers on loopback that must speak TLS.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone)]
pub struct Authority {
    pub pem: String,
    config: Arc<ServerConfig>,
}

impl Authority {
    pub fn vouching_for(hosts: &[&str]) -> Self {
        let mut own = CertificateParams::default();
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        own.distinguished_name
            .push(DnType::CommonName, "A test's authority");
        let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
        let hosts: Vec<String> = hosts.iter().map(|host| host.to_string()).collect();
        let mut server = CertificateParams::new(hosts).unwrap();
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().unwrap();
        let chain = vec![server.signed_by(&key, &issuer).unwrap().der().clone()];
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key.serialize_der().try_into().unwrap());
        let lines: Vec<String> = issuer
            .der()
            .chunks(48)
            .map(|line| BASE64_STANDARD.encode(line))
            .collect();
        let pem = format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            lines.join("\n")
        );
        Self {
            pem,
            config: Arc::new(config.unwrap()),
        }
    }

    pub fn accept(&self, socket: TcpStream) -> StreamOwned<ServerConnection, TcpStream> {
        StreamOwned::new(ServerConnection::new(self.config.clone()).unwrap(), socket)
    }
}

/// Ends TLS for `host` on `listener`, and passes the bytes to `backend` as they are.
pub fn proxy(listener: TcpListener, host: &str, backend: String) {
    let authority = Authority::vouching_for(&[host]);
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let Ok(mut server) = TcpStream::connect(&backend) else {
                continue;
            };
            for end in [&socket, &server] {
                end.set_read_timeout(Some(Duration::from_millis(5)))
                    .unwrap();
            }
            let mut client = authority.accept(socket);
            std::thread::spawn(move || {
                while pass(&mut client, &mut server)
                    .and_then(|()| pass(&mut server, &mut client))
                    .is_ok()
                {}
            });
        }
    });
}

/// Passes on what has arrived. It fails once a side has closed.
fn pass(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut bytes = [0; 16 << 10];
    match from.read(&mut bytes) {
        Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        Ok(count) => to.write_all(&bytes[..count]).and_then(|()| to.flush()),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        Err(error) => Err(error),
    }
}
