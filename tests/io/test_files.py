import gzip
import io
import os
import threading
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import ldusolve as ldu
from ldusolve.gates.samples import tangled
from ldusolve.io import load_vector


@pytest.mark.parametrize("symmetric", [True, False])
def test_a_saved_system_comes_back_whole(tmp_path, symmetric):
    A, (b, x0) = tangled(20, symmetric=symmetric), np.random.default_rng(0).random((2, 20))
    ldu.save(tmp_path / "system", A, b, x0)
    system = ldu.load(tmp_path / "system")
    for name in "owner", "neighbour", "diag", "upper", "lower", "is_symmetric":
        assert np.array_equal(getattr(system.matrix, name), getattr(A, name))
    assert np.array_equal([system.source, system.x0], [b, x0])


def test_format_version_1_opens(tmp_path):
    arrays = {"owner": [0], "neighbour": [1], "diag": [2.0, 3], "upper": [-1.0], "source": [1.0, 2]}
    for version in {}, {"version": 1}:
        np.savez(tmp_path / "old.npz", **arrays, **version)
        A, b, x0 = ldu.load(tmp_path / "old.npz")
        assert (A @ b).tolist() == [0, 5]
        assert not x0.any()
    np.savez(tmp_path / "new.npz", **arrays, version=3)
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        ldu.load(tmp_path / "new.npz")


DENSE = [[4, -1.5, 0], [-1.5, 4, 0], [0, 0, 20]]
MTX = (
    "%%MatrixMarket matrix coordinate real symmetric\n% é\n3 3 4\n1 1 4\n2 1 -1.5\n2 2 4\n3 3 2e1\n"
)


def write(folder, contents):
    (folder / "file").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder / "file"


def saved(save, *args, **kwargs):
    save(buffer := io.BytesIO(), *args, **kwargs)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "contents",
    [
        MTX,
        gzip.compress(MTX.encode()),
        MTX.encode("latin-1"),
        "\ufeff" + MTX.replace("\n", "\r\n"),
        "\n" + MTX.replace("\n", " \n\n"),
        MTX.strip() + " ",
        MTX.replace("2e1", "+2.0D+01").replace("2 1 ", " 1\t2  "),
        "%%MatrixMarket matrix array real symmetric\n3 3\n4\n-1.5\n0\n4\n0\n20\n",
        saved(scipy.io.mmwrite, sp.coo_array(DENSE), symmetry="general"),
        saved(sp.save_npz, sp.csc_array(DENSE)),
    ],
    ids=lambda _: "",
)
def test_a_matrix_as_people_save_it(tmp_path, contents):
    A, b, _ = ldu.load(write(tmp_path, contents))
    assert np.array_equal(A.to_scipy().toarray(), DENSE)
    assert b.tolist() == [1, 1, 1]


def npz_declaring(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in "owner", "neighbour", "diag", "upper", "source":
            archive.writestr(f"{name}.npy", saved(np.lib.format.write_array_header_1_0, header))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "it is empty"),
        ("%%MatrixMarket matrix array real general\n0 0\n", "it is empty"),
        ("1 2 3", "neither an .npz"),
        (MTX[:-2], "truncated: line 7"),
        (MTX[:-8], "truncated: it has 3 entries, but must have 4"),
        (MTX[:52], "no line of sizes"),
        (MTX + "3 3 1\n", "too long"),
        (gzip.compress(MTX.encode())[:-12], "truncated or damaged"),
        (gzip.compress(MTX.encode() + b" " * 2**26, 1), "oversized"),
        (MTX.replace("-1.5", "-1,5"), "line 5 must hold"),
        (MTX.replace("3 3 4", "3 3 5") + "1 2 -1.5\n", "both triangles"),
        (MTX.replace("2 1", "7 1"), "entry 2: Row index out of bounds"),
        (MTX.replace("real", "complex"), "line 4 must hold"),
        (MTX.replace("real", "pattern"), "field 'pattern'"),
        (MTX.replace("3 3 4", "3 4 4"), "must be square"),
        (MTX.replace("3 3 4", "3 3 99999999999"), "set a limit"),
        (MTX.replace("3 3 4", "3 3 2000000000"), "truncated"),
        (MTX.replace("3 3 4", "2000000000 2000000000 4"), "only 4 entries"),
        (saved(sp.save_npz, sp.coo_array((2 * 10**9,) * 2)), "only 0 entries"),
        (saved(np.savez, diag=[1.0]), "it has no owner, neighbour, upper, source"),
        (saved(np.savez, diag=[1.0])[:-9], "truncated or damaged"),
        (saved(np.savez, version=np.array([{}])), "pickled"),
        (npz_declaring((10**9,)), "too short"),
        (npz_declaring((10**12,)), "set a limit"),
    ],
    ids=lambda value: value if isinstance(value, str) and "%" not in value else "",
)
def test_a_bad_file_gets_one_line(tmp_path, contents, message):
    with pytest.raises(ValueError, match=message) as raised:
        ldu.load(write(tmp_path, contents))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "contents",
    [
        "1\n0\n-2.5",
        "\ufeff# b\r\n1.\r\n\r\n 0 \r\n-25d-1\r\n\r\n",
        "source term\r\n1\r\n0\r\n-2.5\r\n",
        '"b, kg/s";\n"1";\n"0";\n"-2.5";\n;\n',
        "1,0,-2.5",
        "# b\nb\t1\t0\t-2.5\t\n",
        'a;b;c\n"1";"0";"-2.5"\n',
        " 1  0 -2.5\n",
        saved(np.save, np.array([[1], [0], [-2.5]], np.float32)),
        saved(scipy.io.mmwrite, np.array([[1], [0], [-2.5]])),
        saved(scipy.io.mmwrite, sp.coo_array([[1], [0], [-2.5]])),
    ],
    ids=lambda _: "",
)
def test_a_right_hand_side_as_people_save_it(tmp_path, contents):
    assert load_vector(write(tmp_path, contents), 3).tolist() == [1, 0, -2.5]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("1\n2,5\n3", "line 2 must hold one number"),
        ("1\n2", "has 2 entries"),
        ("b\n1\n#N/A\n2\n3\n", "line 3 must hold one number.*#N/A"),
        ("#DIV/0!\n1\n2\n3\n", "line 1 must hold one number"),
        ("\n1,#REF!,3", "line 2 .* value 2 reads '#REF!'"),
        ("1,5;2,5;3,5", "value 1 reads '1,5'"),
        ("0,1\n1,2\n2,3\n", "line 1 must hold one number"),
        ("b\n1\n2\nsum\n3\n", "line 4 must hold one number"),
        ("1\nnan\n3", r"b\[1\]"),
    ],
)
def test_a_bad_right_hand_side_is_refused(tmp_path, contents, message):
    with pytest.raises(ValueError, match=message):
        load_vector(write(tmp_path, contents), 3)


def test_a_cut_last_number_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match=f"{tmp_path.name}.file does not end with a newline"):
        assert ldu.load(write(tmp_path, MTX[:-3])).matrix.diag[2] == 2


def test_a_symmetric_file_with_zeros_on_its_diagonal(tmp_path):
    text = "%%MatrixMarket matrix coordinate real symmetric\n2 2 1\n2 1 4\n"
    assert ldu.solve(*ldu.load(write(tmp_path, text))).x == pytest.approx([0.25, 0.25])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs named pipes")
@pytest.mark.parametrize(
    ("read", "contents"),
    [
        (ldu.load, MTX.encode()),
        (ldu.load, gzip.compress(MTX.encode())),
        (ldu.load, saved(sp.save_npz, sp.csc_array(DENSE))),
        (load_vector, b"4\n4\n20\n"),
        (load_vector, gzip.compress(b"b\n4\n4\n20\n")),
        (load_vector, saved(np.save, [4, 4, 20])),
    ],
    ids=lambda _: "",
)
def test_a_pipe(tmp_path, read, contents):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[contents], daemon=True).start()
    values = read(pipe).matrix.diag if read is ldu.load else read(pipe, 3)
    assert values.tolist() == [4, 4, 20]


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    path = write(tmp_path, "old")
    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(OSError, match="No space"):
        ldu.save(path, *ldu.gallery.poisson(2))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_keys_in_another_letter_case(tmp_path):
    arrays = {"Owner": [0], "neighbour": [1], "DIAG": [4, 4], "upper": [-1], "source": [1, 2]}
    np.savez(path := tmp_path / "a.npz", **arrays, Lower=[-3], X0=[5, 6], Source=[7, 7])
    with pytest.warns(UserWarning, match="is read as"):
        A, b, x0 = ldu.load(path)
    assert (A.to_scipy().toarray().tolist(), *b, *x0) == ([[4, -1], [-3, 4]], 1, 2, 5, 6)
    np.savez(path, **{key.lower(): each for key, each in arrays.items()}, Lower=[-3], LOWER=[-2])
    with pytest.raises(ValueError, match="both Lower and LOWER"):
        ldu.load(path)


@pytest.mark.parametrize("before", ["", "# above\n% too\n"])
def test_comments_around_the_banner(tmp_path, before):
    text = f"{before}%%MatrixMarket matrix coordinate real general\n# by hand\n1 1 1\n1 1 2\n"
    (path := tmp_path / "a.mtx").write_text(text)
    assert ldu.load(path).matrix.diag.tolist() == [2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",0\n0,1.5\n1,-2.0\n2,3.0\n", None),
        (",b\r\n0,1.5\r\n1,-2\r\n2,3\r\n", None),
        ("Source, W\n0,25\n1,5\n2,75\n", "must hold one number"),
        ('0\n1.5\n""\n3.5\n', "header=False"),
        ('"","x"\n"1",1.5\n"2",-2\n"3",3\n', None),
        (",0,\n0,1.5,\n1,-2,\n2,3,\n", None),
        (",0\n0,\n1,\n2,\n", r"non-finite b\[0\]"),
        (",0,1,2\n0,1.5,-2,3\n", None),
        (",0\n0,1.5\n1,\n2,3\n", r"non-finite b\[1\]"),
        (",0\n2,1.5\n0,-2\n1,3\n", "must hold one number"),
        ("b\n0,5\n1,5\n2,5\n", "must hold one number"),
        (",a,b\n0,1,1\n1,2,2\n2,3,3\n", "must hold one number"),
    ],
)
def test_a_table_with_an_index(tmp_path, text, expected):
    (path := tmp_path / "b.csv").write_bytes(text.encode())
    if expected is None:
        assert load_vector(path, 3).tolist() == [1.5, -2, 3]
    else:
        with pytest.raises(ValueError, match=expected):
            load_vector(path, 3)
