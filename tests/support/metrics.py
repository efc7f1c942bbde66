from collections import Counter

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, text):
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def by(self, name, *labels):
        """Summed over the other labels."""
        sums = Counter()
        for sample in (each for each in self.samples if each.name == name):
            key = tuple(sample.labels[label] for label in labels)
            sums[key[0] if len(key) == 1 else key] += sample.value
        return dict(sums)

    def label_names(self):
        return {name for sample in self.samples for name in sample.labels}
