# Learns from two JSON Lines files with Beam YAML. Run it in the folder that holds them:
#
#     python -m apache_beam.yaml.main --yaml_pipeline_file=pipeline.yaml \
#         --runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner
pipeline:
  transforms:
    - type: ReadFromJson
      name: Decisions
      config: {path: decisions.jsonl, convert_dates: false}
    - type: ReadFromJson
      name: Clicks
      config: {path: clicks.jsonl, convert_dates: false}

    - type: PyTransform
      name: Learn
      input: {decisions: Decisions, losses: Clicks}
      config:
        constructor: delayed_ops.LearnFromDelayedLosses  # or delayed_ops.JoinDelayedLosses
        kwargs:
          config: {window: 3600, outcome: reward}
          rows: true

    - type: WriteToParquet
      name: WriteSlots
      input: Learn.slots
      config: {path: out/slots}
    - type: WriteToParquet
      name: WritePolicies
      input: Learn.policies
      config: {path: out/policies}
