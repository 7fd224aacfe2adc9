//! An empty qcow2 image, as QEMU's docs/interop/qcow2.txt lays it out. Writing it here spares users
//! `qemu-img`, which is another package.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const CLUSTER_BITS: u32 = 16;
const CLUSTER: u64 = 1 << CLUSTER_BITS;
/// The clusters of an empty image: the header, the table of reference counts, their one block, and the L1 table.
const CLUSTERS: u64 = 4;
const HEADER_LENGTH: u32 = 104;

/// Writes an empty image for a disk of `size` bytes. The image names no backing file, since QEMU is handed that
/// as a descriptor.
pub fn write_empty(file: &File, size: u64) -> io::Result<()> {
    let l1_entries = size.div_ceil(CLUSTER * CLUSTER / 8) as u32;
    let put = |offset: u64, bytes: &[u8]| file.write_all_at(bytes, offset);
    file.set_len(CLUSTERS * CLUSTER)?;
    put(0, b"QFI\xfb\0\0\0\x03")?;
    put(20, &CLUSTER_BITS.to_be_bytes())?;
    put(24, &size.to_be_bytes())?;
    put(36, &l1_entries.to_be_bytes())?;
    put(40, &(3 * CLUSTER).to_be_bytes())?;
    put(48, &CLUSTER.to_be_bytes())?;
    // The table of reference counts takes one cluster, and each count has 2^4 bits.
    put(56, &1u32.to_be_bytes())?;
    put(96, &4u32.to_be_bytes())?;
    put(100, &HEADER_LENGTH.to_be_bytes())?;
    put(CLUSTER, &(2 * CLUSTER).to_be_bytes())?;
    put(2 * CLUSTER, &1u16.to_be_bytes().repeat(CLUSTERS as usize))
}
