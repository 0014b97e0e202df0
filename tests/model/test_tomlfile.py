import pytest

from gpuyard.errors import ConfigError
from gpuyard.model.tomlfile import read_toml


@pytest.mark.parametrize("part", ["a.", "'a' . ", '"\\"".'])
@pytest.mark.parametrize("form", ["{}a = 1", "[{}a]", "[[ {}a]]", "x = {{ y = 1, {}a = 1 }}"])
def test_a_very_long_key_is_refused_before_it_is_parsed(tmp_path, form, part):
    (path := tmp_path / "a.toml").write_text("\n" + form.format(part * 15000))
    with pytest.raises(ConfigError, match="line 2 has more than 32 dotted parts"):
        read_toml(path, dict)
    path.write_text(form.format(part * 8))
    assert read_toml(path, dict)
