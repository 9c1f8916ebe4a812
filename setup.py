from pathlib import Path

from setuptools import find_packages, setup

EXTRAS = {
    "testing": ["fakeredis[lua]>=2.42"],
    "http": ["httpx>=0.28", "standardwebhooks"],
    "web": ["fastapi>=0.116", "uvicorn>=0.30", "jinja2", "prometheus-client", "python-multipart"],
    "reload": ["watchfiles>=0.21"],
    "otel": ["opentelemetry-api>=1.27"],
    "django": ["django>=6; python_version >= '3.12'"],
    "gevent": ["gevent>=24.2"],
}
EVERY_EXTRA = sorted({requirement for extra in EXTRAS.values() for requirement in extra})
DEVELOPMENT = [
    "build",
    "hypothesis",
    "import-linter>=2.18",
    "mypy",
    "opentelemetry-sdk",
    "playwright",
    "psutil",
    "feedparser",
    "pyright[nodejs]",
    "pytest",
    "pytest-timeout",
    "pytest-xdist",
    "pyyaml",
    "trustme",
    "ruff",
]

setup(
    name="conqueue",
    version="0.1.0",
    description="A fast, crash-safe task queue for Python on Redis",
    long_description=Path(__file__).with_name("README.rst").read_text(encoding="utf-8"),
    long_description_content_type="text/x-rst",
    python_requires=">=3.11",
    packages=find_packages(include=["conqueue", "conqueue.*"]),
    package_data={
        "conqueue": ["py.typed", "store/lua/**/*.lua", "web/templates/*", "web/static/*"]
    },
    install_requires=[
        "redis[hiredis]>=6.0",
        "multiprocessing-logging",
        "msgspec",
        "click>=8.1",
        "cronsim>=2.6",
        "tzdata",
        "rich>=13",
    ],
    entry_points={"console_scripts": ["conqueue = conqueue.cli.main:main"]},
    extras_require={**EXTRAS, "all": EVERY_EXTRA, "dev": EVERY_EXTRA + DEVELOPMENT},
    classifiers=[
        "Operating System :: POSIX",
        "Programming Language :: Python :: 3",
        "Topic :: System :: Distributed Computing",
        "Typing :: Typed",
    ],
)
