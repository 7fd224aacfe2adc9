use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use super::*;

fn file(text: &str) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

/// It listens in a network namespace of this thread's own.
#[allow(unsafe_code)]
fn start() -> (tempfile::TempDir, Keys, SocketAddr) {
    // SAFETY: no descriptor table is unshared, so every descriptor stays valid.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }
        .expect("run it through `make test`");
    assert!(
        std::process::Command::new("ip")
            .args(["link", "set", "lo", "up"])
            .status()
            .unwrap()
            .success()
    );
    let top = tempfile::tempdir().unwrap();
    let keys = Keys::generate().unwrap();
    let mut sent = Vec::new();
    let store = Store(top.path().into());
    send(&file("project"), &mut sent).and_then(|()| store.put_project(&sent[..])).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let own = keys.clone();
    let (ready, is_ready) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        store.serve(&own, || Ok(listener).inspect(|_| ready.send(()).unwrap()))
    });
    is_ready.recv().unwrap();
    (top, keys, address)
}

fn result(top: &tempfile::TempDir, task: &str) -> Option<String> {
    let mut sent = Vec::new();
    Store(top.path().into()).get_result(task, &mut sent).ok()?;
    Some(String::from_utf8_lossy(&sent[8..]).into())
}

/// The store notes the end of a connection a moment after the task does.
fn when_free<T>(attempt: impl Fn() -> std::io::Result<T>) -> T {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                std::thread::sleep(Duration::from_millis(10))
            }
            outcome => return outcome.unwrap(),
        }
    }
}

#[test]
fn a_task_gets_the_project_and_its_first_result_is_its_only_one() {
    let (top, keys, address) = start();
    let access = keys.access("a");
    let mut project = file("");
    let mut text = String::new();
    assert!(access.fetch(address, &project).unwrap());
    project.read_to_string(&mut text).unwrap();
    assert_eq!(text, "project");
    ["first", "second"].iter().for_each(|text| when_free(|| access.deliver(address, &file(text))));
    assert_eq!(result(&top, "a").unwrap(), "first");
    assert!(!access.fetch(address, &project).unwrap());
}

#[test]
fn a_task_cannot_write_the_result_of_another() {
    let (top, keys, address) = start();
    for task in ["b", "../b", "a\0"] {
        let forged = Access { task: task.into(), ..keys.access("a") };
        assert_eq!(
            forged.deliver(address, &file("forged")).unwrap_err().kind(),
            ErrorKind::PermissionDenied
        );
    }
    assert_eq!(result(&top, "b"), None);
}

#[test]
fn a_task_gives_nothing_to_another_store() {
    let (_top, keys, address) = start();
    let elsewhere =
        Access { certificate: Keys::generate().unwrap().certificate, ..keys.access("a") };
    assert!(
        elsewhere.deliver(address, &file("work")).unwrap_err().to_string().contains("certificate")
    );
}

#[test]
fn a_result_that_is_cut_off_is_none() {
    let (top, keys, address) = start();
    let access = keys.access("a");
    let mut stream = access.connect(address, true).unwrap().unwrap();
    stream
        .write_all(&[&100u64.to_le_bytes()[..], b"half"].concat())
        .and_then(|()| stream.flush())
        .unwrap();
    assert_eq!(
        access.deliver(address, &file("beside")).unwrap_err().kind(),
        ErrorKind::ResourceBusy
    );
    drop(stream);
    when_free(|| access.deliver(address, &file("whole")));
    assert_eq!(result(&top, "a").unwrap(), "whole");
}

#[test]
fn a_result_over_the_limit_is_refused_before_it_is_read() {
    let error = receive(&(MAX_RESULT + 1).to_le_bytes()[..], MAX_RESULT, &file("")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::FileTooLarge);
}
