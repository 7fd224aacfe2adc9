//! The rule, on small systems whose packages the real dpkg, pacman and rpm have installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use brig_base::Context;

use crate::packages::Packages;
use crate::select::{Item, select};

/// The files of the package `tool`, in the current directory.
const PACKAGE: &str = "
    mkdir -p etc/tool usr/share/tool var/lib/tool
    for name in plain edited closed; do echo $name > etc/tool/$name.conf; done
    echo '-----BEGIN PRIVATE KEY----- PRIVATE' > etc/tool/key.pem
    echo template > usr/share/tool/copied.conf; touch usr/share/tool/empty
    ln -s /usr/share/tool etc/tool/data";
/// What an administrator then does. `PRIVATE` marks all that must stay behind.
const EDITS: &str = "
    echo password=PRIVATE >> etc/tool/edited.conf; chmod 640 etc/tool/closed.conf
    cp usr/share/tool/copied.conf etc/tool; cp usr/share/tool/copied.conf etc/tool/PRIVATE.conf
    mkdir -p etc/PRIVATE etc/enabled etc/alternatives etc/apt/sources.list.d etc/apt/keyrings etc/pam.d
    touch etc/PRIVATE/empty; echo PRIVATE | tee etc/npmrc etc/sudoers etc/shadow etc/apt/auth.conf etc/pam.d/common-auth var/lib/tool/data
    ln -s ../tool/plain.conf etc/enabled/10-plain.conf; ln -s ../tool/edited.conf etc/enabled/edited.conf
    ln -s /usr/lib/vpn@.service etc/enabled/vpn@PRIVATE.service
    ln -s /usr/bin/vi etc/alternatives/editor; ln -s /home/PRIVATE/pager etc/alternatives/pager
    echo 'deb https://PRIVATE:PRIVATE@apt.test/ stable main' | tee etc/apt/sources.list.d/a.list etc/apt/sources.list.d/PRIVATE.list.save
    echo 'deb https://apt.test/PRIVATE7fK2mQ9xLw3Zr8/deb stable main' > etc/apt/sources.list.d/paid.list
    printf '\\225PRIVATE' > etc/apt/keyrings/secret.gpg; echo cache > etc/ld.so.cache
    printf 'root:PRIVATE:0:0:PRIVATE:/root:/bin/zsh\\nPRIVATE:x:0:0::/:/bin/sh\\ndb:x:105:110:PRIVATE:/var/lib/db:/bin/sh\\n' > etc/passwd
    printf 'PRIVATE1:x:1000:1000::/home/a:/bin/sh\\nPRIVATE2:x:501:501::/srv:/bin/sh\\nPRIVATE3:x:502:9::/home/b:/bin/sh\\n' >> etc/passwd
    printf 'db:PRIVATE:110:\\nsudo:x:27:PRIVATE1,db\\nPRIVATE1:x:1000:\\nPRIVATE2:x:501:\\n' > etc/group";
const EXPECTED: &str = "/etc/alternatives/editor generated
/etc/apt/sources.list.d/a.list filtered
/etc/enabled/10-plain.conf generated
/etc/group filtered
/etc/ld.so.cache generated
/etc/nsswitch.conf replaced
/etc/pam.d/common-auth replaced
/etc/passwd filtered
/etc/shadow replaced
/etc/sudoers replaced
/etc/tool/copied.conf shipped
/etc/tool/data shipped
/etc/tool/plain.conf shipped
";

/// A directory for each command. They run as root, in a user namespace.
fn shell(directory: &Path, script: &str) {
    fs::create_dir_all(directory).unwrap();
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "bash", "-ec", &format!("umask 022\n{script}")])
        .current_dir(directory);
    let output = command
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .env("HOME", directory)
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
}

/// `install` packs `../package` and installs it in the current directory. Returns the snapshot.
fn check(install: &str) -> (tempfile::TempDir, PathBuf) {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("root");
    let copy = scratch.path().join("copy");
    shell(&scratch.path().join("package"), PACKAGE);
    shell(&root, install);
    shell(&root, EDITS);
    let variables = [("HOME".into(), scratch.path().into()), ("PATH".into(), "/usr/bin".into())];
    let context =
        Context::new(variables, root.clone(), Box::new(drop), |_| Default::default()).unwrap();
    let packages = Packages::read(&context, &root).unwrap();
    assert_ne!(packages.fingerprint(), Packages::default().fingerprint());
    let mut selection = select(&root, &packages, 501);

    let files = selection.items.iter().filter(|(path, (item, _))| {
        path.starts_with("/etc") && !matches!(item, Item::Directory { .. })
    });
    assert_eq!(
        files.map(|(path, (_, why))| format!("{} {why}\n", path.display())).collect::<String>(),
        EXPECTED
    );
    selection.left_out.sort();
    assert_eq!(
        selection.left_out,
        ["/etc/apt/sources.list.d/paid.list", "/etc/tool/edited.conf", "/etc/tool/key.pem"]
            .map(Path::new)
    );
    crate::snapshot::write(&selection, &copy).unwrap();
    shell(
        &copy,
        "test -d var/lib/tool; ! { grep -r PRIVATE .; find . -printf '%p %l\\n' | grep PRIVATE; } | grep . >&2",
    );
    (scratch, copy)
}

#[test]
fn nothing_private_comes_from_a_system_of_dpkg() {
    let (_scratch, copy) = check(
        "mkdir -p ../package/DEBIAN var/lib/dpkg; cd ../package
        printf 'Package: tool\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nDescription: none\\n' > DEBIAN/control
        ls etc/tool/*.conf | sed 's|^|/|' > DEBIAN/conffiles; md5sum usr/share/tool/* etc/tool/key.pem > DEBIAN/md5sums
        dpkg-deb -b . ../tool.deb; dpkg --root ../root --log /dev/null -i ../tool.deb
        printf 'root db 2755 /usr/bin/a\\nPRIVATE1 root 755 /usr/bin/b\\n' > ../root/var/lib/dpkg/statoverride",
    );
    let read = |path: &str| fs::read_to_string(copy.join(path)).unwrap();
    assert_eq!(
        read("etc/passwd"),
        "root:x:0:0:root:/root:/bin/bash\ndb:x:105:110:db:/var/lib/db:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
    );
    assert_eq!(
        read("etc/group"),
        "root:x:0:\ndb:x:110:\nsudo:x:27:db\ntty:x:5:\nnogroup:x:65534:\n"
    );
    assert_eq!(read("etc/apt/sources.list.d/a.list"), "deb https://apt.test/ stable main\n");
    assert_eq!(read("var/lib/dpkg/statoverride"), "root db 2755 /usr/bin/a\n");
    assert!(read("var/lib/dpkg/status").contains("Package: tool"));
}

#[test]
fn nothing_private_comes_from_a_system_of_pacman() {
    check(
        "mkdir -p var/lib/pacman; cd ../package; printf 'pkgname = tool\\npkgver = 1-1\\narch = any\\n' > .PKGINFO
        bsdtar -czf .MTREE --format=mtree --options='!all,use-set,type,uid,gid,mode,time,size,sha256,link' .PKGINFO *
        bsdtar -czf ../tool.pkg.tar.gz .MTREE .PKGINFO *; printf '[options]\\nSigLevel = Never\\n' > ../pacman.conf
        pacman -U --noconfirm --config ../pacman.conf --root ../root --dbpath ../root/var/lib/pacman --cachedir .. --logfile /dev/null ../tool.pkg.tar.gz",
    );
}

#[test]
fn nothing_private_comes_from_a_system_of_rpm() {
    check(
        "top=$(realpath ..)
        printf 'Name: tool\\nVersion: 1\\nRelease: 1\\nSummary: none\\nLicense: none\\nBuildArch: noarch\\n%%description\\n%%files\\n' > ../tool.spec
        printf '%%config /etc/tool\\n/usr/share/tool\\n/var/lib/tool\\n' >> ../tool.spec
        rpmbuild -bb --define \"_topdir $top/rpm\" --buildroot $top/package ../tool.spec
        rpm --root $PWD --dbpath /var/lib/rpm -i --nodeps ../rpm/RPMS/noarch/*.rpm",
    );
}
