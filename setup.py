from pathlib import Path

from setuptools import find_packages, setup

# `pipelines/` and `schemas/` install inside `delayed_ops`, so there is one import name.
NESTED = find_packages(include=["pipelines", "pipelines.*", "schemas"])

setup(
    name="delayed-ops",
    version="0.2.0",
    description="An Apache Beam operator for bandit learning when outcomes come late",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=find_packages(include=["delayed_ops", "delayed_ops.*"])
    + [f"delayed_ops.{name}" for name in NESTED],
    package_dir={
        "delayed_ops": "delayed_ops",
        "delayed_ops.pipelines": "pipelines",
        "delayed_ops.schemas": "schemas",
    },
    package_data={"": ["*.avsc", "*.html", "*.css", "*.js", "py.typed"]},
    install_requires=[
        "apache-beam>=2.76,<3",
        "backports.zstd>=1.0; python_version < '3.14'",
        "confluent-kafka>=2.3",
        "cramjam>=2.8",
        "duckdb>=2.0,<3",
        "fastavro>=1.12",
        "isal>=1.6; platform_machine in 'x86_64 AMD64 aarch64 arm64'",
        "jinja2>=3.1",
        "matplotlib>=3.8",
        "numba>=0.61,<0.69",  # compiled.py and interner.py use its code generator
        "numpy>=1.26",
        "polars>=2.0",
        "prometheus-client>=0.20",
        "pyarrow>=21",
        "rich>=13",
        "scipy>=1.11",
        "tzdata; sys_platform == 'win32'",
    ],
    extras_require={
        "dev": [
            "boto3",
            "build",
            "confluent-kafka[schemaregistry]",
            "deltalake>=1.8",
            "import-linter",
            "moto[server]",
            "mypy",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "river",
            "setuptools>=70",
            "ruff",
        ],
        "s3": ["apache-beam[aws]"],
        "gcp": ["apache-beam[gcp]"],
        "kafka": ["confluent-kafka[schemaregistry]"],
        "pubsub": ["google-cloud-pubsub>=2.18"],
        "delta": ["deltalake>=1.8"],
        "benchmarks": ["river", "vowpalwabbit"],
    },
    entry_points={"console_scripts": ["delayed-ops = delayed_ops.pipelines.__main__:run"]},
)
