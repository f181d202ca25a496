AWSTemplateFormatVersion: "2010-09-09"
Description: The database, bucket, filesystem and role of a Hullbox cluster. Deleting the stack keeps the data.
Parameters:
  ClusterName: {Type: String, Default: hullbox}
  Vpc: {Type: "AWS::EC2::VPC::Id"}
  PrivateSubnets: {Type: "List<AWS::EC2::Subnet::Id>", Description: "The cluster's three, each in a zone of its own"}
  ClusterSecurityGroup: {Type: "AWS::EC2::SecurityGroup::Id"}
Resources:
  FromCluster:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: PostgreSQL and NFS from the cluster
      VpcId: {Ref: Vpc}
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 5432, ToPort: 5432, SourceSecurityGroupId: {Ref: ClusterSecurityGroup}}
        - {IpProtocol: tcp, FromPort: 2049, ToPort: 2049, SourceSecurityGroupId: {Ref: ClusterSecurityGroup}}
  # Not one that RDS manages, since that would be rotated under the replicas.
  Password:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: Retain
    Properties:
      GenerateSecretString: {ExcludePunctuation: true, PasswordLength: 40}
  DatabaseSubnets:
    Type: AWS::RDS::DBSubnetGroup
    Properties: {DBSubnetGroupDescription: Hullbox, SubnetIds: {Ref: PrivateSubnets}}
  Database:
    Type: AWS::RDS::DBInstance
    DeletionPolicy: Snapshot
    Properties:
      Engine: postgres
      EngineVersion: "17"
      DBInstanceClass: db.m7g.large
      MultiAZ: true
      AllocatedStorage: "100"
      StorageType: gp3
      StorageEncrypted: true
      BackupRetentionPeriod: 7
      DBName: hullbox
      MasterUsername: hullbox
      MasterUserPassword: {"Fn::Sub": "{{resolve:secretsmanager:${Password}}}"}
      DBSubnetGroupName: {Ref: DatabaseSubnets}
      VPCSecurityGroups: [{Ref: FromCluster}]
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    Properties:
      # A restored database may name objects that have been deleted since.
      VersioningConfiguration: {Status: Enabled}
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}
            NoncurrentVersionExpiration: {NoncurrentDays: 7}
            ExpiredObjectDeleteMarker: true
  Filesystem:
    Type: AWS::EFS::FileSystem
    DeletionPolicy: Retain
    Properties: {Encrypted: true, ThroughputMode: elastic, BackupPolicy: {Status: ENABLED}}
  MountTarget0:
    Type: AWS::EFS::MountTarget
    Properties:
      FileSystemId: {Ref: Filesystem}
      SubnetId: {"Fn::Select": [0, {Ref: PrivateSubnets}]}
      SecurityGroups: [{Ref: FromCluster}]
  MountTarget1:
    Type: AWS::EFS::MountTarget
    Properties:
      FileSystemId: {Ref: Filesystem}
      SubnetId: {"Fn::Select": [1, {Ref: PrivateSubnets}]}
      SecurityGroups: [{Ref: FromCluster}]
  MountTarget2:
    Type: AWS::EFS::MountTarget
    Properties:
      FileSystemId: {Ref: Filesystem}
      SubnetId: {"Fn::Select": [2, {Ref: PrivateSubnets}]}
      SecurityGroups: [{Ref: FromCluster}]
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: pods.eks.amazonaws.com}, Action: ["sts:AssumeRole", "sts:TagSession"]}
      Policies:
        - PolicyName: bucket
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: "s3:ListBucket", Resource: {"Fn::GetAtt": [Bucket, Arn]}}
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
                Resource: {"Fn::Sub": "${Bucket.Arn}/*"}
  ApiIdentity:
    Type: AWS::EKS::PodIdentityAssociation
    Properties:
      ClusterName: {Ref: ClusterName}
      Namespace: hullbox
      ServiceAccount: hullbox-api
      RoleArn: {"Fn::GetAtt": [Role, Arn]}
  WorkerIdentity:
    Type: AWS::EKS::PodIdentityAssociation
    Properties:
      ClusterName: {Ref: ClusterName}
      Namespace: hullbox
      ServiceAccount: hullbox-worker
      RoleArn: {"Fn::GetAtt": [Role, Arn]}
Outputs:
  Bucket: {Value: {Ref: Bucket}}
  Filesystem: {Value: {Ref: Filesystem}}
  DatabaseHost: {Value: {"Fn::GetAtt": [Database, Endpoint.Address]}}
  PasswordSecret: {Value: {Ref: Password}}
