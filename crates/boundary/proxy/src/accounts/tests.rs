use brig_protocol::account::Rule;
use brig_protocol::{MAX_HOST_FRAME, read_frame, write_frame};
use hyper::Request;

use super::*;

const ORIGIN: &str = "https://a.test:443";

fn account(name: &str, usage: Usage, allow: &str) -> Account {
    Account {
        placeholder: format!("brig-proxied-{name}"),
        origins: vec![ORIGIN.into()],
        usage,
        allow: Vec::from_iter(
            allow
                .split_whitespace()
                .map(|path| Rule { methods: vec!["GET".into()], path: path.into() }),
        ),
        deny: vec!["**/tokens/**".into()],
        value: Some(Issued::lasting(format!("real-{name}"))),
    }
}

fn registry(name: &str, prefix: &str) -> Account {
    let usage = Usage::Reads { header: "authorization".into(), prefix: prefix.into() };
    account(name, usage, &format!("{prefix}/** /**.tgz"))
}

/// The `Authorization` with which a request goes out, or its refusal.
async fn sent(accounts: &Accounts, origin: &str, line: &str, given: &str) -> String {
    let (method, path) = line.split_once(' ').unwrap();
    let mut head = Request::builder().method(method).uri(path).body(()).unwrap().into_parts().0;
    head.headers.extend((!given.is_empty()).then(|| (AUTHORIZATION, given.parse().unwrap())));
    let origin = Origin::parse(origin).unwrap();
    for account in accounts.asked_for(&origin, &head) {
        if check(&account, &head).is_err() {
            return "refused".into();
        } else if let Err(refusal) =
            accounts.apply(&account, &origin, &mut head, Body::default()).await
        {
            return refusal.why;
        }
    }
    head.headers.get(AUTHORIZATION).map_or("", |value| value.to_str().unwrap()).into()
}

fn holding(all: Vec<Account>) -> (Accounts, UnixStream) {
    let (ours, supervisor) = UnixStream::pair().unwrap();
    let accounts = Accounts::new(ours);
    accounts.add(all);
    (accounts, supervisor)
}

#[tokio::test]
async fn a_key_goes_only_to_its_scheme_host_and_port() {
    let (accounts, _supervisor) =
        holding(vec![account("key", Usage::InPlace { headers: vec!["authorization".into()] }, "")]);
    let given = "Bearer brig-proxied-key";
    assert_eq!(sent(&accounts, ORIGIN, "POST /v1", given).await, "Bearer real-key");
    for other in ["http://a.test:443", "https://a.test:444", "https://b.a.test"] {
        assert_eq!(sent(&accounts, other, "POST /v1", given).await, given);
    }
}

#[tokio::test]
async fn a_registrys_login_only_reads_its_packages() {
    let (accounts, _supervisor) =
        holding(vec![registry("outer", "/npm"), registry("inner", "/npm/team")]);
    for (line, given, expected) in [
        ("GET /npm/@corp%2fa", "", "real-outer"),
        ("GET /npm/team/a", "Bearer brig-proxied-login", "real-inner"),
        ("GET /npm/teamwork", "", "real-outer"),
        ("GET /files/a.tgz", "", "real-outer"),
        ("GET /npm/a", "Bearer the-guests-own", "Bearer the-guests-own"),
        ("GET /npm/./Packages", "", "real-outer"),
        ("GET /api/user", "", ""),
        ("GET /npm/./..%2fapi/user", "", ""),
        ("GET /npm/%2e%2e/api/user", "", ""),
        ("GET /npm/-/TOKENS/", "", ""),
        ("GET /npm/-/tokens", "Bearer brig-proxied-login", "refused"),
        ("GET /npm/a?_method=DELETE", "Bearer brig-proxied-login", "refused"),
        ("PUT /npm/a", "", "refused"),
        ("DELETE /npm/team/a", "Basic YTpicmlnLXByb3hpZWQtbG9naW4=", "refused"),
    ] {
        assert_eq!(sent(&accounts, ORIGIN, line, given).await, expected, "{line}");
    }
    accounts.add(vec![registry("newer", "/npm")]);
    assert_eq!(sent(&accounts, ORIGIN, "GET /npm/a", "").await, "real-newer");
}

#[tokio::test]
async fn a_value_is_renewed_when_it_has_expired_and_for_each_repository() {
    let (accounts, supervisor) =
        holding(vec![Account { value: None, ..account("images", Usage::Pulls, "/v2/**") }]);
    std::thread::spawn(move || {
        for (number, seconds) in [0, 600, 600].into_iter().enumerate() {
            let Renewal { repository, .. } = read_frame(&supervisor, MAX_HOST_FRAME).unwrap();
            let expires = Some(SystemTime::now() + Duration::from_secs(seconds));
            write_frame(
                &supervisor,
                &Ok::<_, String>(Issued {
                    expires,
                    ..Issued::lasting(format!("{number} {repository}"))
                }),
            )
            .unwrap();
        }
    });
    for (path, expected) in [
        ("a/b/manifests/1", "0 a/b"),
        ("a/b/blobs/1", "1 a/b"),
        ("a/b/blobs/2", "1 a/b"),
        ("a:push/blobs/1", "2 "),
    ] {
        assert_eq!(sent(&accounts, ORIGIN, &format!("GET /v2/{path}"), "").await, expected);
    }
}

#[tokio::test]
async fn a_renewal_goes_on_when_its_request_is_dropped() {
    let (accounts, supervisor) =
        holding(vec![Account { value: None, ..account("images", Usage::Pulls, "/v2/**") }]);
    let dropped = sent(&accounts, ORIGIN, "GET /v2/first/blobs/1", "");
    assert!(tokio::time::timeout(Duration::from_millis(10), dropped).await.is_err());
    std::thread::spawn(move || {
        for number in 0..2 {
            let Renewal { repository, .. } = read_frame(&supervisor, MAX_HOST_FRAME).unwrap();
            let issued = Issued::lasting(format!("{number} {repository}"));
            write_frame(&supervisor, &Ok::<_, String>(issued)).unwrap();
        }
    });
    assert_eq!(sent(&accounts, ORIGIN, "GET /v2/second/blobs/1", "").await, "1 second");
    assert_eq!(sent(&accounts, ORIGIN, "GET /v2/first/blobs/1", "").await, "0 first");
}

#[test]
fn a_short_key_is_not_masked_and_a_long_password_is() {
    let (accounts, _supervisor) = holding(Vec::new());
    let masks = |value: &str| {
        let masks = accounts.masks(&Origin::parse(ORIGIN).unwrap(), &[Issued::lasting(value)]);
        Vec::from_iter(masks.iter().map(|mask| String::from_utf8(mask.0.clone()).unwrap()))
    };
    assert!(masks("ollama").is_empty());
    assert_eq!(
        masks("Basic bWU6YS1sb25nLXBhc3N3b3Jk"),
        ["a-long-password", "bWU6YS1sb25nLXBhc3N3b3Jk"]
    );
}
