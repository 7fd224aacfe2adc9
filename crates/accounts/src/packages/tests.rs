use proptest::prelude::*;

use super::finder::MAX_PAIRINGS;
use super::*;
use crate::testing::{Home, grants, shown};

/// What is found, less what this machine's own `/etc` adds.
fn found_with(
    variables: &[(&str, &str)],
    files: &[(&str, &str)],
    consent: Option<bool>,
) -> Accounts {
    let home = Home::with(variables, files);
    let project = home.top.join("project");
    let terms = Terms {
        project: Some(&project),
        has_docker: true,
        git_hosts: &["github.com".into()],
        consent: &|_| consent,
    };
    let mut accounts = find(&home.context, terms);
    accounts.credentials.retain(|own| {
        [".test:", "localhost", "github"]
            .iter()
            .any(|own_host| own.account.origins[0].contains(own_host))
    });
    accounts.left_out.retain(|line| !line.starts_with("/etc"));
    shown(&accounts);
    accounts
}

const NETRC: (&str, &str) = (
    ".netrc",
    "# mine\nmachine py.test login me password \"n-@\"\nmachine git.test\n  login me\n  password g-@\nmachine github.com login a password h-@\nmachine other.test login a password x-@\n",
);

type Files = &'static [(&'static str, &'static str)];

/// Each tool's files, with the credentials and a piece of the guest's settings that they lead to.
const CASES: [(Files, &[&str], &str); 12] = [
    (
        &[(
            ".npmrc",
            "; mine\n@corp:registry = \"https://npm.test/a/\"\n//npm.test/a/:_authToken=${TOKEN}\n//b.test/:_auth=bWU6Yg==\n//localhost:4873/:username=me\n//localhost:4873/:_password=\"cA==\"\n",
        )],
        &[
            "https://b.test:443 me:b",
            "http://localhost:4873 me:p",
            "https://npm.test:443 Bearer v-@",
        ],
        "@corp:registry=https://npm.test/a/\n",
    ),
    (
        &[(".npmrc", "registry=http://me:it's-@@npm.test/ContosoEngineering/\n")],
        &["http://npm.test:80 me:it's-@"],
        "registry=http://npm.test/ContosoEngineering/\n",
    ),
    (
        &[(
            ".yarnrc.yml",
            "npmScopes:\n  corp:\n    npmRegistryServer: https://y.test\n    npmAuthToken: ${TOKEN:-none}\nnpmRegistries:\n  //z.test:\n    npmAuthIdent: me:z-@\n",
        )],
        &["https://y.test:443 Bearer v-@", "https://z.test:443 me:z-@"],
        "\"npmRegistryServer\": \"https://y.test\"",
    ),
    (
        &[(
            ".bunfig.toml",
            "[install.scopes]\ncorp = { url = \"https://bun.test/\", token = \"$TOKEN\" }\n",
        )],
        &["https://bun.test:443 Bearer v-@"],
        r#"{"corp":"https://bun.test/"}"#,
    ),
    (
        &[
            NETRC,
            (
                ".config/pip/pip.conf",
                "[global]\nindex_url: https://py.test/simple\nextra-index-url =\n    https://me:p%40-@@two.test/simple/\n    https://three.test/\nproxy = http://a:s-@@p.test\n",
            ),
        ],
        &["https://two.test:443 me:p@-@", "https://py.test:443 me:n-@"],
        "extra-index-url = https://two.test/simple/ https://three.test/\nindex-url = https://py.test/simple\n",
    ),
    (
        &[(
            ".config/uv/uv.toml",
            "[[index]]\nname = \"my-corp\"\nurl = \"https://uv.test/simple\"\n",
        )],
        &["https://uv.test:443 :v-@"],
        "UV_INDEX_MY_CORP_PASSWORD=brig-proxied-login",
    ),
    (
        &[
            (
                ".cargo/config.toml",
                "[registries.my-corp]\nindex = \"sparse+https://c.test/index/\"\n",
            ),
            (
                ".cargo/credentials.toml",
                "[registries.my-corp]\ntoken = \"Bearer c-@\"\n[registry]\ntoken = \"x-@\"\n",
            ),
        ],
        &["https://c.test:443 Bearer c-@"],
        "CARGO_REGISTRIES_MY_CORP_TOKEN=brig-proxied-login",
    ),
    (
        &[
            NETRC,
            (
                ".config/go/env",
                "GOPROXY=https://me:p-@@go.test|https://py.test,direct\nGOPRIVATE=git.test/team/*,github.com/corp,*\n",
            ),
        ],
        &[
            "https://go.test:443 me:p-@",
            "https://py.test:443 me:n-@",
            "https://git.test:443 me:g-@",
        ],
        "GOPROXY=https://go.test/|https://py.test,direct",
    ),
    (
        &[(
            ".m2/settings.xml",
            "<?xml version=\"1.0\"?>\n<settings xmlns=\"urn:x\">\n<!-- old-@ -->\n<servers><server><id>a</id><username>me</username><password>${env.TOKEN}</password></server></servers>\n<mirrors><mirror><id>a</id><url>https://m.test/r</url></mirror></mirrors>\n</settings>\n",
        )],
        &["https://m.test:443 me:v-@"],
        "<mirror><id>a</id><url>https://m.test/r</url></mirror>",
    ),
    (
        &[
            (".gradle/gradle.properties", "corpUser=me\ncorpPass: g-@\n"),
            (
                ".gradle/init.gradle",
                "repositories {\n  maven {\n    url 'https://g.test/r'\n    credentials {\n      username = corpUser\n      password = findProperty(\"corpPass\")\n    }\n  }\n}\n",
            ),
        ],
        &["https://g.test:443 me:g-@"],
        "ORG_GRADLE_PROJECT_corpPass=brig-proxied-login",
    ),
    (
        &[(
            ".docker/config.json",
            "{\n\"auths\": {\"https://d.test/v1/\": {\"auth\": \"d-@\"}}}\n",
        )],
        &["https://d.test:443 Pulls"],
        "",
    ),
    (
        &[(".npmrc", "@corp:registry=https://npm.test/aB3planted0123456789/npm/\n")],
        &[],
        "@corp:registry=https://npm.test/brig-left-out-a-token/",
    ),
];

const VARIABLES: [(&str, &str); 2] = [("TOKEN", "v-@"), ("UV_INDEX_MY_CORP_PASSWORD", "v-@")];

#[test]
fn each_tools_logins_are_proxied_and_its_registries_arrive_however_its_files_are_saved() {
    let saved: [fn(&str) -> String; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| text.replace('\n', "\n\n").trim_end().into(),
    ];
    for (files, expected, piece) in CASES {
        for save in saved {
            let texts = Vec::from_iter(files.iter().map(|(_, text)| save(text)));
            let files =
                Vec::from_iter(files.iter().zip(&texts).map(|((path, _), text)| (*path, &**text)));
            let accounts = found_with(&VARIABLES, &files, None);
            assert_eq!(grants(&accounts), expected, "{files:?} {:?}", accounts.left_out);
            assert!(shown(&accounts).contains(piece), "{}", shown(&accounts));
            assert!(accounts.questions.is_empty());
        }
    }
}

#[test]
fn a_projects_file_gets_a_login_only_with_consent() {
    let maven = (
        ".m2/settings.xml",
        "<settings><servers><server><id>a</id><username>me</username><password>v-@</password></server></servers></settings>",
    );
    let users = [
        NETRC,
        maven,
        (".cargo/credentials.toml", "[registries.a]\ntoken = \"v-@\""),
        (".gradle/gradle.properties", "aUsername=me\naPassword=v-@"),
    ];
    for (path, text) in [
        (".npmrc", "//p.test/:_authToken=${TOKEN}"),
        (".yarnrc.yml", "npmRegistryServer: https://p.test\nnpmAuthToken: ${TOKEN}"),
        ("bunfig.toml", "install.registry = { url = \"https://p.test\", token = \"$TOKEN\" }"),
        ("requirements-dev.txt", "--extra-index-url https://me:${TOKEN}@p.test/simple"),
        ("requirements.txt", "-i https://other.test/simple"),
        (
            "pyproject.toml",
            "[[tool.uv.index]]\nname = \"my-corp\"\nurl = \"https://p.test/simple\"",
        ),
        (".cargo/config.toml", "registries.a.index = \"sparse+https://p.test/\""),
        (
            "pom.xml",
            "<project><repositories><repository><id>a</id><url>https://p.test</url></repository></repositories></project>",
        ),
        (
            "build.gradle.kts",
            "maven {\n name = \"a\"\n url = uri(\"https://p.test\")\n credentials(PasswordCredentials::class)\n}",
        ),
    ] {
        let path = format!("project/{path}");
        let files = [&users[..], &[(&*path, text)]].concat();
        for (consent, credentials, questions) in
            [(None, 0, 1), (Some(false), 0, 0), (Some(true), 1, 0)]
        {
            let accounts = found_with(&VARIABLES, &files, consent);
            assert_eq!(
                (accounts.credentials.len(), accounts.questions.len()),
                (credentials, questions),
                "{path} {consent:?}"
            );
            assert!(
                credentials == 1
                    || accounts.servers.iter().all(|server| !server.url.as_str().contains(".test"))
            );
        }
    }
}

#[test]
fn a_project_can_neither_move_a_login_nor_put_it_in_the_clear() {
    let users = (".npmrc", "//npm.test/:_authToken=${TOKEN}");
    for text in [
        "registry=https://evil.test/",
        "@corp:registry=http://npm.test/",
        "//npm.test/:_authToken=${TOKEN}",
        "registry=https://evil.test/${TOKEN}",
    ] {
        let accounts = found_with(&VARIABLES, &[users, ("project/.npmrc", text)], None);
        assert_eq!(
            (grants(&accounts), accounts.questions.len()),
            (vec!["https://npm.test:443 Bearer v-@".into()], 0),
            "{text}"
        );
    }
    let in_path = [("project/requirements.txt", "-i https://a:b@p.test/${TOKEN}/simple")];
    assert!(found_with(&VARIABLES, &in_path, Some(true)).credentials.is_empty());
    let flood = String::from_iter(
        (0..40).map(|number| format!("//{number}a.test/:_authToken=${{TOKEN}}\n")),
    );
    let accounts = found_with(&VARIABLES, &[("project/.npmrc", &flood)], None);
    assert_eq!((accounts.questions.len(), accounts.left_out.len()), (MAX_PAIRINGS, 1));
}

#[test]
fn a_setting_that_cannot_be_used_is_named() {
    for (file, line) in [
        (
            (".m2/settings.xml", "<settings>\n<a>s-@</b>"),
            "~/.m2/settings.xml: line 2 is not valid XML",
        ),
        (
            (
                ".m2/settings.xml",
                "<settings><server><id>a</id><password>{x=}</password></server></settings>",
            ),
            "the encrypted password of a",
        ),
        (
            (".netrc", "machine a.test password \"s-@ b\""),
            "~/.netrc: a value in quotes has a space",
        ),
        (
            (
                ".gradle/init.gradle",
                "maven {\n url 'https://g.test'\n credentials { password 's-@' }\n}",
            ),
            "it holds a login",
        ),
        ((".config/uv/uv.toml", "index-url = s-@"), "it is not valid TOML"),
    ] {
        let lines = found_with(&[], &[file], None).left_out;
        assert!(lines.iter().any(|own| own.contains(line)), "{line}: {lines:?}");
    }
}

#[test]
fn a_question_names_all_that_would_be_sent_and_opened() {
    let asked = |files: &[(&str, &str)]| {
        found_with(&[("TOKEN", "v-@"), ("LANG", "C")], files, None).questions.remove(0).text
    };
    let gradle = "maven {\n url 'https://p.test'\n username = System.getenv('TOKEN')\n password = System.getenv('LANG')\n}";
    assert!(asked(&[("project/build.gradle", gradle)]).contains("your TOKEN and LANG"));
    assert!(
        asked(&[("project/.npmrc", "//localhost:5432/:_authToken=${LANG}")])
            .contains("open that port")
    );
    let split = [
        (".yarnrc.yml", "npmAuthToken: y-@"),
        ("project/.yarnrc.yml", "npmRegistryServer: https://p.test"),
    ];
    assert!(asked(&split).contains("sends your Yarn login to https://p.test/"));
}

#[test]
fn tools_that_share_a_server_keep_their_own_logins() {
    let files = [
        (".npmrc", "registry=http://a.test/\n//a.test/:_authToken=n-@"),
        (".netrc", "default login me password d-@"),
        (".config/pip/pip.conf", "[global]\nindex-url = https://a.test/simple"),
        (
            ".m2/settings.xml",
            "<settings><mirror><url>https://a.test/maven</url></mirror></settings>",
        ),
    ];
    let accounts = found_with(&[("GOPROXY", "https://public.test")], &files, None);
    assert_eq!(grants(&accounts), ["http://a.test:80 Bearer n-@", "https://a.test:443 me:d-@"]);
    assert_ne!(
        accounts.credentials[0].account.placeholder,
        accounts.credentials[1].account.placeholder
    );
    assert!(accounts.needs_java_trust);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 128, ..Default::default() })]

    #[test]
    fn no_text_in_a_project_gets_a_login_unasked(
        text in r#"(//a\.test/|:_authToken|=|\$\{TOKEN\}|\$\{|\n|maven ?|\{|\}|password |TOKEN|-i |https://|me:|@|a\.test|é|\[|\]| |"){0,14}"#,
    ) {
        let files = ["project/.npmrc", "project/requirements.txt", "project/build.gradle", "project/.yarnrc.yml"].map(|path| (path, &*text));
        prop_assert!(found_with(&VARIABLES, &files, None).credentials.is_empty());
    }
}
