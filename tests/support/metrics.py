from prometheus_client.parser import text_string_to_metric_families


def parse_metric(text, name):
    """Return the values of metric `name`, keyed by their label values in label name order."""
    return {
        " ".join(value for _, value in sorted(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"autoops_{name}"
    }


def parse_nonzero_samples(text, name):
    return {labels: value for labels, value in parse_metric(text, name).items() if value}
