//! SSH, with OpenSSH's own clients.

use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use russh::{ChannelMsg, Sig};

use crate::support::{Started, World, eventually};

const HOST: &str = "brig-host.brig";

/// With `host` stopped, and a config of the user's that forwards all it can.
fn installed() -> World {
    let world = World::booted();
    world.name_user();
    let own = "Host *\n  ForwardAgent yes\n  SetEnv LEAKED=1\n";
    world.write(".ssh/config", own);
    world.brig("ssh-config --install").fails(1, "pass -y");
    world.shell("brig ssh-config --install -y; brig ssh-config --install; brig stop host").ok();
    let config = world.read(".ssh/config");
    assert!(
        config.starts_with("Include ")
            && config.ends_with(own)
            && config.matches("Include").count() == 1
    );
    world
}

fn ssh(world: &World, words: &str) -> crate::support::Ran {
    world.run(&format!("ssh {HOST} {words}"))
}

/// OpenSSH's client sends no signals, and those of editors do.
#[test]
fn a_clients_signal_reaches_its_command() {
    struct Client;
    impl russh::client::Handler for Client {
        type Error = russh::Error;

        async fn check_server_key(
            &mut self,
            _: &russh::keys::PublicKeyOrCertificate,
        ) -> Result<bool, russh::Error> {
            Ok(true)
        }
    }

    let world = World::booted();
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut command = world.command(&format!("brig ssh-proxy {HOST}"));
    let _proxy = Started(
        command
            .stdin(OwnedFd::from(theirs.try_clone().unwrap()))
            .stdout(OwnedFd::from(theirs))
            .spawn()
            .unwrap(),
    );
    drop(command);
    ours.set_nonblocking(true).unwrap();
    let status = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(async {
            let stream = tokio::net::UnixStream::from_std(ours).unwrap();
            let mut session =
                russh::client::connect_stream(Default::default(), stream, Client).await.unwrap();
            let outcome = session.authenticate_none("root").await.unwrap();
            assert!(outcome.success());
            let mut channel = session.channel_open_session().await.unwrap();
            channel.exec(true, "trap 'exit 9' TERM; echo ready; sleep 300 & wait").await.unwrap();
            loop {
                match channel.wait().await.unwrap() {
                    ChannelMsg::Data { .. } => channel.signal(Sig::TERM).await.unwrap(),
                    ChannelMsg::ExitStatus { exit_status } => break exit_status,
                    _ => {}
                }
            }
        });
    assert_eq!(status, 9);
}

#[test]
fn ssh_is_not_told_to_run_a_brig_that_a_guest_can_write() {
    let world = World::booted();
    world.shell("cp \"$(command -v brig)\" demo/brig").ok();
    world.run("demo/brig ssh-config").fails(1, "which a sandbox could write");
}

#[test]
fn the_include_is_added_unless_it_counts_already_or_the_config_is_managed() {
    let world = World::new();
    let include = "Include ~/.config/brig/ssh_config\r\n";
    for (own, count) in
        [(format!("\r\n{}", include.to_lowercase()), 1), (format!("Host a\n{include}"), 2)]
    {
        world.write(".ssh/config", &own);
        world.brig("ssh-config --install -y").ok();
        assert_eq!(world.read(".ssh/config").matches("brig/ssh_config").count(), count, "{own}");
    }
    for change in ["echo > .ssh/config; chmod 444 .ssh/config", "ln -sf missing .ssh/config"] {
        world.shell(change).ok();
        world.brig("ssh-config --install -y").fails(1, "put this first in it yourself");
    }
}

mod outside {
    use super::*;

    #[test]
    fn an_ssh_session_serves_the_usual_clients() {
        let mut world = installed();
        world.set("GH_TOKEN", "token-1");
        let hint = world.brig("ssh-config host").ok();
        assert!(
            hint.starts_with(HOST) && hint.contains(&format!("ssh-remote+{HOST} /work/demo")),
            "{hint}"
        );
        let look = "'pwd; env | sort'";
        assert_eq!(ssh(&world, look).ok(), world.brig(&format!("sh host -c {look}")).ok());
        let ran = ssh(&world, "'echo $GH_TOKEN; echo err >&2; exit 7'").fails(7, "");
        assert_eq!((&*ran.stdout, &*ran.stderr), ("brig-proxied-GH_TOKEN\n", "err\n"));
        world.run("ssh nobody.brig true").fails(255, "no sandbox has the host name");

        let mut terminal = world.terminal(&format!("ssh {HOST}"));
        // In one line, since at each prompt readline writes back the size that it has just read.
        terminal
        .send("stty size; until [ \"$(stty size)\" = '41 121' ]; do :; done; echo wide$?; sleep 999\n")
        .expect("30 100")
        .resize(41, 121)
        .expect("wide0");
        // It counts as attached, so a restart asks first.
        world
            .terminal("brig sh --docker host true")
            .expect("Restart?")
            .send("n\n")
            .expect("nothing was changed");
        assert_eq!(terminal.send("\x03").expect("^C").send("exit 5\n").process.status(), 5);

        // More than every window holds, in both directions at once.
        world.shell(&format!(
        "mkdir -p tree/deep; head -c 12000000 /dev/urandom > tree/large; echo a > 'tree/deep/é b'; chmod 750 tree/large
        touch -d 2020-01-01 tree/large; ssh {HOST} cat < tree/large | cmp - tree/large
        scp -qrp tree {HOST}:/opt/new; scp -qrp {HOST}:/opt/new back; diff -r tree back
        test \"$(stat -c '%a %Y' back/large)\" = \"$(stat -c '%a %Y' tree/large)\"
        rsync -a tree/deep/ {HOST}:synced/; cmp 'demo/synced/é b' 'tree/deep/é b'
        ssh {HOST} 'git init -q /opt/r; git -C /opt/r -c user.name=a -c user.email=a@b commit -q --allow-empty -m made'
        git clone -q {HOST}:/opt/r clone; git -C clone log | grep -q made"
    )).ok();
        let batch = "mkdir d\nput tree/deep/* d/one\nrename d/one d/two\nln -s two d/link\nchmod 600 d/two\nput tree/deep/* d/gone\nrm d/gone\nls -l d\n-get missing\n";
        let listed =
            world.feed(&format!("sftp -q -b - {HOST}"), batch).succeeds_with("not found").stdout;
        let link = listed.lines().find(|line| line.starts_with("lrwxrwxrwx 1 "));
        assert_eq!(link.map(|line| line.split(' ').count()), Some(9), "{listed}");
        assert_eq!(
            world.guest("cd; ls d; readlink d/link; stat -c %a d/two").ok(),
            "link\ntwo\ntwo\n600\n"
        );
    }

    #[test]
    fn ssh_forwards_lead_only_into_the_guest() {
        let mut world = installed();
        let socket = world.top.join("agent");
        let _agent = world.start(&format!("ssh-agent -D -a {}", socket.display()));
        eventually("the agent", || socket.exists().then_some(()));
        world.set("SSH_AUTH_SOCK", socket.to_str().unwrap());
        world.write("demo/page", "page\n");
        let forwards =
            "-L 7001:localhost:8000 -L 7002:localhost:8001 -L 7003:host.brig.internal:8000 -D 7004";
        let mut master = world.start(&format!(
            "ssh -M -S master {forwards} {HOST} python3 -um http.server -b 127.0.0.1 8000"
        ));
        master.first_line();
        eventually("the forwards", || TcpStream::connect("127.0.0.1:7004").ok());
        let many = format!(
            "for n in $(seq 12); do (ssh -S master {HOST} echo $n; curl -sS localhost:7001/page) & done | sort -u | wc -l"
        );
        assert_eq!(world.shell(&many).ok(), "13\n");
        assert_eq!(
            world.run("curl -sS --socks5-hostname localhost:7004 127.0.0.1:8000/page").ok(),
            "page\n"
        );
        for closed in
            ["localhost:7002", "localhost:7003", "--socks5-hostname localhost:7004 198.18.1.1:8000"]
        {
            assert_ne!(world.run(&format!("curl -s {closed}")).status, 0, "{closed}");
        }

        world
            .run(&format!("ssh -o ExitOnForwardFailure=yes -R 7005:localhost:7001 {HOST} true"))
            .fails(255, "remote port forwarding failed");
        let forwarded = world.run(&format!(
            "DISPLAY=:9 ssh -A -Y {HOST} 'echo ${{SSH_AUTH_SOCK-none}} ${{DISPLAY-none}}'"
        ));
        assert_eq!(forwarded.succeeds_with("X11 forwarding request failed").stdout, "none none\n");
    }
}
