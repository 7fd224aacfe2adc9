//! Images made by umoci, and Debian's registry to serve them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use brig_archive::{Kind, Member, Writer};

use super::{Started, World, asset, eventually, serve_tcp};

pub const PLAIN: &str = "--dest-tls-verify=false";

pub fn file(path: &str, content: impl AsRef<[u8]>) -> (Member, Vec<u8>) {
    (Member::new(path, Kind::File(content.as_ref().len() as u64)), content.as_ref().into())
}

pub fn entry(path: &str, kind: Kind) -> (Member, Vec<u8>) {
    (Member::new(path, kind), Vec::new())
}

impl World {
    pub fn layer(&self, name: &str, members: &[(Member, Vec<u8>)]) {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes);
        members.iter().for_each(|(member, content)| writer.add(member, &content[..]).unwrap());
        writer.finish().unwrap();
        self.write(name, bytes);
    }

    /// Makes `oci:img:<tag>` from those tar files.
    pub fn image(&self, tag: &str, layers: &str) {
        self.shell(&format!("[ -d img ] || umoci init --layout img; umoci new --image img:{tag}"))
            .ok();
        self.add_layers(tag, layers);
    }

    /// Makes `oci:img:base`: Debian, and those tar files.
    pub fn debian_image(&self, layers: &str) {
        self.run(&format!("cp -r {} img", asset("debian").display())).ok();
        self.add_layers("base", layers);
    }

    fn add_layers(&self, tag: &str, layers: &str) {
        self.shell(&format!(
            "for layer in {layers}; do umoci raw add-layer --image img:{tag} $layer; done"
        ))
        .ok();
    }

    /// `oci:img:<tag>`, with a shell, no bash, and `tag` in `/tag`.
    pub fn small_image(&self, tag: &str) {
        let busybox = std::fs::read("/bin/busybox").expect("the tests need busybox-static");
        self.layer(
            "shell.tar",
            &[file("bin/busybox", busybox), entry("bin/sh", Kind::Symlink("busybox".into()))],
        );
        self.layer("tag.tar", &[file("tag", tag)]);
        self.image(tag, "shell.tar tag.tar");
    }

    pub fn push(&self, tag: &str, to: &str, options: &str) {
        self.run(&format!("skopeo copy -q {PLAIN} {options} oci:img:{tag} docker://{to}")).ok();
    }

    /// Every registry of a world serves the same storage. `extra` is variables that configure it.
    pub fn registry(&self, port: u16, extra: &str) -> Started {
        let config = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {}}}}}\nhttp: {{addr: ':{port}'}}\n",
            self.top.join("registry").display()
        );
        let config = self.write(self.top.join(format!("registry-{port}.yml")), config);
        let mut command =
            self.command(&format!("{extra} docker-registry serve {}", config.display()));
        let started =
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("docker-registry");
        eventually("the registry", || TcpStream::connect(("127.0.0.1", port)).ok());
        Started(started)
    }

    /// As [`World::certificates_beside_all_roots`], on a machine with one public root. Each emulated
    /// TLS client takes seconds to parse them all, and no test can reach a host that they vouch for.
    pub fn certificates(&self, names: &str) -> &'static str {
        let all = std::fs::read_to_string("/etc/ssl/certs/ca-certificates.crt").unwrap();
        let first = all.split_inclusive("-----END CERTIFICATE-----\n").next().unwrap();
        self.write("../roots/ca-certificates.crt", first);
        self.cover("/etc/ssl/certs", "../roots");
        self.certificates_beside_all_roots(names)
    }

    /// Writes `ca.crt`, and `server.crt` with `server.key` for `names`. Returns a registry's settings.
    pub fn certificates_beside_all_roots(&self, names: &str) -> &'static str {
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        self.shell(&format!(
            "{new} -subj /CN=ca -keyout ca.key -out ca.crt 2>&1
             {new} -subj /CN=server -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
               -addext basicConstraints=CA:FALSE -addext subjectAltName={names} 2>&1"
        ))
        .ok();
        "REGISTRY_HTTP_TLS_CERTIFICATE=server.crt REGISTRY_HTTP_TLS_KEY=server.key"
    }
}

/// The heads of the requests that a server has had.
pub type Requests = Arc<Mutex<Vec<String>>>;

/// Answers each plain HTTP request with what `answer` makes of its head and body, then closes.
pub fn serve_http(
    address: &str,
    answer: impl Fn(&str) -> Vec<u8> + Send + Sync + 'static,
) -> Requests {
    let requests = Requests::default();
    let answer = Arc::new(answer);
    let seen = Arc::clone(&requests);
    serve_tcp(address, move |mut stream| {
        let mut reader = BufReader::new(&stream);
        let mut request = String::new();
        if !reader.fill_buf().is_ok_and(|start| start.first().is_some_and(u8::is_ascii_uppercase)) {
            return;
        }
        while !request.ends_with("\r\n\r\n")
            && reader.read_line(&mut request).is_ok_and(|count| count > 0)
        {}
        let length = request
            .to_lowercase()
            .split_once("content-length: ")
            .map(|(_, rest)| rest.lines().next().unwrap().parse().unwrap());
        reader.take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
        seen.lock().unwrap().push(request.clone());
        let _ = stream.write_all(&answer(&request));
    });
    requests
}

pub fn reply(status_and_headers: &str, body: &str) -> Vec<u8> {
    format!(
        "HTTP/1.1 {status_and_headers}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .into()
}

/// The answer of the real registry on `port`.
pub fn ask_registry(port: u16, request: &str) -> Vec<u8> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut answer = Vec::new();
    stream.write_all(request.replacen("\r\n", "\r\nConnection: close\r\n", 1).as_bytes()).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    answer
}
