use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn written(members: &[Member]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes);
    members.iter().for_each(|member| writer.add(member, &b"content"[..]).unwrap());
    writer.finish().unwrap();
    bytes
}

fn members_of(bytes: &[u8]) -> std::io::Result<Vec<Member>> {
    let mut members = Vec::new();
    read(bytes, |member, _| {
        members.push(member);
        Ok(())
    })?;
    Ok(members)
}

fn member() -> impl Strategy<Value = Member> {
    let name = || "[a\n é=.]{1,120}".prop_map(String::into_bytes);
    let kind = prop_oneof![
        Just(Kind::Directory),
        (0..2000u64).prop_map(Kind::File),
        name().prop_map(Kind::Symlink),
        name().prop_map(Kind::HardLink),
        (0..256u32, 0..256u32).prop_map(|(major, minor)| Kind::BlockDevice(major, minor)),
    ];
    let xattrs =
        prop::collection::vec(("user\\.[a-z]{1,4}", prop::collection::vec(9..12u8, 0..9)), 0..3);
    (name(), kind, 0..0o10000u32, any::<(u32, u32, u32)>(), xattrs).prop_map(
        |(path, kind, mode, (uid, gid, modified), xattrs)| Member {
            path,
            kind,
            mode,
            uid,
            gid,
            modified,
            xattrs,
        },
    )
}

#[test]
fn an_endless_name_is_refused_before_it_fills_memory() {
    let error = members_of(&written(&[Member::new(vec![b'x'; 2 << 20], Kind::Fifo)])).unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");
}

#[test]
fn a_global_header_and_a_missing_last_padding_do_no_harm() {
    let mut builder = tar::Builder::new(Vec::new());
    let mut global = tar::Header::new_ustar();
    global.set_entry_type(tar::EntryType::XGlobalHeader);
    global.set_size(13);
    builder.append_data(&mut global, "global", &b"13 comment=x\n"[..]).unwrap();
    let file = [Member::new("file", Kind::File(7))];
    let bytes = [&builder.get_ref()[..], &written(&file)[..512 + 7]].concat();
    assert_eq!(members_of(&bytes).unwrap(), file);
    assert!(members_of(&bytes[..bytes.len() - 100]).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn members_survive_a_round_trip(members in prop::collection::vec(member(), 0..4)) {
        prop_assert_eq!(members_of(&written(&members)).unwrap(), members);
    }

    #[test]
    fn a_damaged_stream_gives_an_error_or_no_new_member(member in member(), at in 0..700usize, byte: u8) {
        let mut bytes = written(&[member]);
        bytes[at] = byte;
        prop_assert!(members_of(&bytes).map_or(true, |members| members.len() <= 1));
    }
}
