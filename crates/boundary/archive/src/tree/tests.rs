use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Copied, Source, Target};
use crate::{Kind, Member, Writer};

fn stream(members: &[(&str, Kind)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes);
    for (path, kind) in members {
        let member = Member { mode: 0o6755, ..Member::new(*path, kind.clone()) };
        writer.add(&member, io::repeat(b'x')).unwrap();
    }
    writer.finish().unwrap();
    bytes
}

fn unpack(bytes: &[u8], path: &Path) -> io::Result<Copied> {
    Target::open(path, Some("name".as_ref()))?.unpack(bytes, |_, _| {})
}

#[test]
fn a_hostile_stream_writes_nothing_outside_its_target() {
    let top = tempfile::tempdir().unwrap();
    let outside = top.path().join("outside");
    let target = top.path().join("target");
    fs::create_dir(&outside).unwrap();
    let link = || Kind::Symlink(outside.to_str().unwrap().into());
    let directory = ("top", Kind::Directory);
    let file = Kind::File(1);
    for members in [
        vec![("top", link())],
        vec![("other", file.clone())],
        vec![directory.clone(), ("top/../outside/f", file.clone())],
        vec![directory.clone(), ("top/..", Kind::Directory), ("top/../f", file.clone())],
        vec![directory.clone(), ("top/l", link()), ("top/l/f", file.clone())],
        vec![
            directory.clone(),
            ("top/l", link()),
            ("top/l", Kind::Directory),
            ("top/l/f", file.clone()),
        ],
        vec![directory.clone(), (outside.join("f").to_str().unwrap(), file.clone())],
    ] {
        assert!(unpack(&stream(&members), &target).is_err(), "{members:?}");
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
        assert!(!top.path().join("f").exists());
        let _ = fs::remove_dir_all(&target);
    }
    symlink(&outside, &target).unwrap();
    for path in [target.clone(), target.join("f")] {
        let error = unpack(&stream(&[("top", file.clone())]), &path).unwrap_err();
        assert!(error.to_string().contains("is a link"), "{error}");
        assert!(Source::open(&path).err().unwrap().to_string().contains("is a link"));
    }
}

#[test]
fn a_file_is_replaced_whole_or_not_at_all_and_never_through_a_link() {
    let top = tempfile::tempdir().unwrap();
    let kept = top.path().join("kept");
    let name = top.path().join("name");
    fs::write(&kept, "mine").unwrap();
    let bytes = stream(&[("top", Kind::File(2000))]);
    assert!(unpack(&bytes[..1500], &kept).is_err());
    symlink(&kept, &name).unwrap();
    assert_eq!(unpack(&bytes, top.path()).unwrap().bytes, 2000);
    assert_eq!(fs::read(&kept).unwrap(), b"mine");
    assert_eq!(name.symlink_metadata().unwrap().mode() & 0o177700, 0o100700);
    assert_eq!(fs::read_dir(top.path()).unwrap().count(), 2);
}

#[test]
fn limits_are_refused_before_the_data() {
    let top = tempfile::tempdir().unwrap();
    let paths: Vec<_> = (0..130).map(|depth| format!("top{}", "/d".repeat(depth))).collect();
    let deep: Vec<_> = paths.iter().map(|path| (&**path, Kind::Directory)).collect();
    assert!(unpack(&stream(&deep), top.path()).unwrap_err().to_string().contains("128 levels"));
    fs::File::create(top.path().join("large")).unwrap().set_len(65 << 30).unwrap();
    assert!(Source::open(&top.path().join("large")).err().unwrap().to_string().contains("64 GiB"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_stream_makes_anything_beside_its_target(
        members in prop::collection::vec(("top(/(a|b|\\.\\.|\\.|)){0,3}", 0..3u8), 0..8),
    ) {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("inner")).unwrap();
        let kind = |number| [Kind::Directory, Kind::File(1), Kind::Symlink("..".into())][number as usize].clone();
        let members = members.iter().map(|(path, number)| (&**path, kind(*number)));
        let all: Vec<_> = [("top", Kind::Directory)].into_iter().chain(members).collect();
        let _ = unpack(&stream(&all), &top.path().join("inner"));
        for directory in [top.path(), &top.path().join("inner")] {
            prop_assert_eq!(fs::read_dir(directory).unwrap().count(), 1);
        }
    }
}
