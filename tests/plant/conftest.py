import pytest

from adm1opt.plant.plant import Plant


@pytest.fixture(scope="session")
def plant():
    """One feed whose t/d are m³/d, and two sensors."""
    return Plant.from_dict(
        {
            "digester": {"liquid_volume_m3": 1000, "gas_volume_m3": 200, "temperature_c": 38},
            "feeds": {"slurry": {"substrate": "cattle_manure", "unit": "t/d"}},
            "sensors": {"Q_gas": {"rel_std": 0.03}, "pH": {}},
        }
    )


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
